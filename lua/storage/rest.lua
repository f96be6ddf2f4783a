-- A task is at rest once it has finished, its attempt has stopped or been reaped, and its undos
-- have ended. Nothing more then happens on its behalf, unless it is retried.
local tasks = require("storage.tasks")

local rest = {}

function rest.has_stopped(task)
  return tasks.FINISHED[task.state] and task.index ~= "running"
end

function rest.is_reached(task)
  return rest.has_stopped(task) and not (task.undo_count or task.undoing)
end

-- Have transitions/come_to_rest.lua called once, when this unfinished task is next at rest.
--
-- Until then the task counts as its own heir, so that no release erases it. With `holding`, an
-- erasure checks for heirs, and a completion adds the task to the backlog.
function rest.await(task)
  if not task.awaits_rest then
    task.awaits_rest, task.holding, task.heirs = "1", "1", task.heirs + 1
  end
end

-- What `rest.await` stores, as lines of options for a task that is yet to be created.
rest.AWAITING_LINES = "\nawaits_rest 1\nholding 1\nheirs 1"

function rest.stop_awaiting(task)
  task.awaits_rest, task.heirs = nil, task.heirs - 1
end

return rest
