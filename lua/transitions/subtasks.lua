-- A spawner has finished or been revived, so its subtasks are cancelled, revived or released.
--
-- A subtask is always judged by its spawner's present state, never by what changed.
local backlog = require("scheduling.backlog")
local finish = require("transitions.finish")
local readiness = require("scheduling.readiness")
local retry = require("transitions.retry")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local tasks = require("storage.tasks")
local walk = require("storage.walk")

local subtasks = {}

-- Keep a task that a spawn found stored for the spawner, by listing the spawner as its child.
function subtasks.keep_found(spawner, found)
  found.has_children = "1"
  sorted_sets.add("children:" .. found.id, spawner.id, spawner.serial)
end

-- The spawner no longer needs the subtask, so that can be erased once it has expired.
local function let_go(spawner, subtask)
  local is_parent = spawner.holding
    and spawner.has_parents
    and sorted_sets.score("parents:" .. spawner.id, subtask.id)
  if not is_parent then
    sorted_sets.remove("children:" .. subtask.id, spawner.id)
  end
  if subtask.expired then
    backlog.add(subtask.id)
  end
end

local function judge(spawner, id)
  local subtask = tasks.find(id)
  if not subtask then
    return
  end
  local is_own = tasks.is_own_subtask(subtask, spawner)
  if is_own and tasks.FINISHED[spawner.state] then
    finish.cancel_with_spawner(subtask)
  elseif is_own and subtask.revive_with_spawner then
    retry(subtask, { in_crowd = true })
  end
  if spawner.state == "completed" or spawner.expired then
    let_go(spawner, subtask)
  elseif not is_own then -- A spawner that had expired may have been revived.
    subtasks.keep_found(spawner, subtask)
  end
end

-- Judge the subtasks until the work done reaches `limit`. Returns whether all are judged.
function subtasks.advance(spawner, limit)
  local key = "subtasks:" .. spawner.id
  spawner.subtasks_from = walk(key, spawner.subtasks_from, limit, judge, spawner)
  if spawner.subtasks_from then
    return false
  end
  spawner.cancels_subtasks = nil -- So that a subtask which a person retries later is not cancelled.
  if spawner.state == "pending" then
    readiness.update(spawner)
  end
  return true
end

-- A spawn's step is being forgotten. If the subtask is the spawner's own, cancel it for good.
function subtasks.forget(spawner, step)
  local key, subtask = "subtasks:" .. spawner.id, tasks.find(step.task)
  if sorted_sets.score(key, step.task) ~= step.number + 0 then
    return -- An earlier step spawned it, or found it.
  end
  sorted_sets.remove(key, step.task)
  if subtask and tasks.is_own_subtask(subtask, spawner) then
    states.mark_forgotten(subtask)
    if not tasks.FINISHED[subtask.state] then
      finish.cancel(subtask)
    end
  end
  if subtask then
    let_go(spawner, subtask)
  end
end

return subtasks
