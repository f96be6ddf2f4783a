-- A finished task goes, by retention or by a purge, as soon as no other task needs it.
--
-- Until then it is `expired`. Once nothing needs it, it is `erasing`, and users no longer see it.
local backlog = require("scheduling.backlog")
local budgets = require("transitions.budgets")
local counters = require("storage.counters")
local creating = require("storage.creating")
local finish = require("transitions.finish")
local indexes = require("storage.indexes")
local runs = require("storage.runs")
local sizes = require("storage.sizes")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local erase = {}

local function delete(task)
  indexes.leave(task)
  counters.move(tasks.sums(task), task.state, nil, 1)
  if task.run then
    states.count_in_run(task, nil)
    runs.remove(task.run, task.id)
  end
  tasks.delete_parts(task.id, task)
  tasks.delete(task.id)
end

local function is_needed_by_spawner(task)
  local spawner = not task.forgotten and tasks.spawner_of(task)
  return spawner and spawner.state ~= "completed" and not spawner.expired
end

local function is_needed(task)
  return budgets.has_descendants(task)
    or is_needed_by_spawner(task)
    or task.has_children and sorted_sets.first("children:" .. task.id) ~= nil
end

-- Stop keeping the next of the task's parents stored. Returns whether it keeps none any more.
local function let_go_of_parents(task, limit)
  local count = math.max(math.ceil(limit - tx.work_done), 1)
  local parents = sorted_sets.range("parents:" .. task.id, task.release_from, count)
  for i = 1, #parents, 2 do
    sorted_sets.remove("children:" .. parents[i], task.id)
    local parent = tasks.load(parents[i])
    if parent and parent.expired then
      backlog.add(parent.id)
    end
  end
  tx.work_done = tx.work_done + #parents / 2
  local done = #parents < 2 * count
  task.release_from = not done and parents[#parents] + 1 or nil
  return done
end

-- `is_creating` is what `creating.any` gives.
function erase.expire(task, is_creating)
  sizes.forget(task)
  local has_family = task.spawner or task.has_subtasks or task.followups > 0 or task.on_failure_due
  if has_family or task.holding or task.has_children or task.has_waiters or is_creating then
    task.expired = "1"
    finish.review_subtasks(task)
    indexes.leave(task)
    indexes.enter(task, "kept", task.finished_at)
    backlog.add(task.id)
  else
    delete(task)
  end
end

-- A postponed erasure goes on.
function erase.resume(id)
  local task = tasks.load(id)
  creating.stop_postponing(id)
  if task and task.erasing then
    task.erasing = "1"
    backlog.add(id)
  end
end

-- Let go of the tasks that this one no longer needs, and delete it if it is due, until the work
-- done reaches `limit`. Returns whether nothing more can be done now.
function erase.advance(task, limit)
  if task.expired and not task.erasing and not is_needed(task) then
    task.erasing = creating.postpone(task.id) and "postponed" or "1"
  end
  local is_due = task.erasing == "1"
  -- A failed or cancelled task can still be retried, so it holds on until it is erased.
  if task.holding and (task.state == "completed" or is_due) then
    if task.has_parents and not let_go_of_parents(task, limit) then
      return false
    end
    budgets.remove_descendant(task)
    task.holding = nil
  end
  if is_due then
    delete(task)
  end
  return true
end

return erase
