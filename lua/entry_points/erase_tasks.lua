-- Stop or remove some of a tenant's tasks, whatever their retention. A task that is not the
-- tenant's is left alone, since another may have taken an id.
--
-- Arguments: the tenant; "stop" or "remove"; ids
-- Reply: left, the ids that are not yet at rest, or for "remove" that are still stored; unfinished,
--   if `propagate` has more to do for the request "erase"
local backlog = require("scheduling.backlog")
local creating = require("storage.creating")
local entry_point = require("entry_point")
local finish = require("transitions.finish")
local indexes = require("storage.indexes")
local propagate = require("transitions.propagate")
local rest = require("storage.rest")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local text = require("storage.text")

local BACKLOG = backlog.of_request("erase")

-- While a task has one of these fields, propagate.lua has work to do that needs the task.
-- stylua: ignore
local UNDER_WAY = {
  "awaits_rest", "on_failure_due", "spawning", "link_from", "recheck_from", "notify_from",
  "forget_from", "subtasks_from",
}

local function is_at_rest(task)
  for _, field in ipairs(UNDER_WAY) do
    if task[field] then
      return false
    end
  end
  return rest.is_reached(task)
end

-- An undo, and all that it starts, must run to its end.
local function is_undoing(task)
  local first = task.run and tasks.load(task.run) or task
  return task.undoes or first.undoes
end

local function remove(task)
  -- Python reads this set to find what else names the task, even after an interruption.
  for kind, name in pairs({ task = task.id, run = task.run, sequence = task.sequence }) do
    sets.add("erased:" .. task.tenant, kind .. " " .. name)
  end
  creating.stop_postponing(task.id)
  sorted_sets.delete("children:" .. task.id)
  task.expired, task.erasing = "1", "1"
  finish.review_subtasks(task)
  indexes.leave(task)
  indexes.enter(task, "kept", task.finished_at)
end

local function advance(task, removes)
  if not tasks.FINISHED[task.state] then
    if not is_undoing(task) then
      finish.cancel(task)
    end
  elseif removes and task.erasing ~= "1" and is_at_rest(task) then
    remove(task)
  end
  if task.erasing or not is_at_rest(task) then -- There may be no worker to go on with it.
    backlog.add(task.id)
  end
end

return entry_point.write(function(args)
  local tenant, removes, own, left = args[1], args[2] == "remove", {}, {}
  for at = 3, #args do
    local task = tasks.load(args[at])
    if task and task.tenant == tenant then
      own[#own + 1] = task.id
      advance(task, removes)
    end
  end
  propagate.recent(BACKLOG, 2)
  for _, id in ipairs(own) do
    local task = tasks.load(id)
    left[#left + 1] = task and (removes or not is_at_rest(task)) and id or nil
  end
  return text.named({ left = left, unfinished = not backlog.is_empty(BACKLOG) })
end)
