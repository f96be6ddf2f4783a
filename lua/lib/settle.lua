-- Carrying out the consequences of a change in bounded steps: linking parents, creating follow-ups,
-- telling children, letting go of parents, and erasing what has expired.
local accounts = require("accounts")
local backlog = require("backlog")
local calls = require("calls")
local counters = require("counters")
local dependencies = require("dependencies")
local indexes = require("indexes")
local lanes = require("lanes")
local lost = require("lost")
local ns = require("ns")
local tasks = require("tasks")

local settle = {}

local function needed(task)
  return task.heirs > 0
    or task.has_children and redis.call("EXISTS", ns.key("children", task.id)) == 1
end

local function release(task, limit)
  if task.has_parents and not dependencies.release(task, limit) then
    return false
  end
  accounts.release(task)
  task.holding = nil
  return true
end

local function erase(task)
  indexes.leave(task)
  counters.move(lanes.parse(task.lane).queue, task.state, nil)
  lost.drop_parts(task.id)
  tasks.delete(task.id)
end

-- Returns whether nothing is left to do for the task.
local function step(id, limit)
  local task = tasks.load(id)
  ns.effort = ns.effort + 1
  if not task then
    return dependencies.notify(id, nil, limit)
  end
  if
    task.link_from and not dependencies.link_rest(task, limit)
    or task.spawning and not calls.create_staged(task, limit)
    or task.notify_from and not dependencies.notify(id, task, limit)
  then
    return false
  end
  if task.expired and not needed(task) then
    task.erasing = "1"
  end
  -- A failed or cancelled task can still be retried, so it holds on until it is erased.
  if task.holding and (task.state == "completed" or task.erasing) and not release(task, limit) then
    return false
  end
  if task.erasing then
    erase(task)
  end
  return true
end

-- Settle what this script has changed, as far as one step goes.
function settle.recent(limit)
  limit = limit or ns.effort + ns.STEP
  while ns.effort < limit do
    local id = backlog.pop()
    if not id then
      return
    elseif not step(id, limit) then
      backlog.store(id)
    end
  end
  backlog.store_rest()
end

-- Go on with what earlier calls left. Returns whether any of it is left still.
function settle.stored()
  local limit = ns.effort + ns.STEP
  settle.recent(limit)
  while ns.effort < limit do
    local id = backlog.pop_stored()
    if not id then
      return false
    end
    backlog.add(id)
    settle.recent(limit)
  end
  return backlog.any()
end

-- Erase a finished task now or, if another task needs it, as soon as none does.
function settle.expire(task)
  if task.holding or task.has_children or task.followups > 0 then
    task.expired = "1"
    indexes.leave(task)
    indexes.enter(task, "kept", task.finished_at)
    backlog.add(task.id)
  else
    erase(task)
  end
end

return settle
