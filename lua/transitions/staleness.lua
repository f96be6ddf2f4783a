-- Is a task or a run still what a person saw? `seen_at` is the server's time just before their page
-- was read, so whatever has a later time was not on that page.
--
-- Each function returns nothing if it is, and otherwise a refusal and its subject:
--
--   "replaced"                another task or run has taken its id
--   "acted", action and who   someone else has acted on it
--   "moved_on", state         it has finished, been held, or left the state that the person chose
--   "with_spawner", spawner   it was cancelled with its spawner
--   "new_failure"             one more task of the run has failed
local history = require("storage.history")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local text = require("storage.text")

local staleness = {}

-- If `states` is given, the task must also be in one of them.
function staleness.of_task(task, seen_at, states)
  local note = history.last_note(task)
  local stopped_at = task.index == "held" and task.held_at or task.finished_at or 0
  if task.enqueued_at > seen_at then
    return "replaced"
  elseif stopped_at > seen_at and task.revive_with_spawner then
    return "with_spawner", task.spawner
  elseif note.at and tonumber(note.at) > seen_at then
    return "acted", note.action .. " " .. (note.by or "")
  elseif stopped_at > seen_at or states and not text.has_word(states, task.state) then
    return "moved_on", task.index == "held" and "held" or task.state
  end
end

local function enqueued_at(id)
  local task = id and tasks.find(id)
  return task and task.enqueued_at or 0
end

-- A plan's run has no task with its id, so its oldest task stands for it.
function staleness.began_at(run)
  return math.max(enqueued_at(run.id), enqueued_at(sorted_sets.first("run_tasks:" .. run.id)))
end

function staleness.of_run(run, seen_at, action)
  if staleness.began_at(run) > seen_at then
    return "replaced"
  elseif (run.walk_at or 0) > seen_at then
    return "acted", (run.is_cancelled and "cancel " or "retry ") .. (run.walk_by or "")
  elseif action == "retry" and (run.failed_at or 0) > seen_at then
    return "new_failure"
  end
end

return staleness
