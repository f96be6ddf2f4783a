-- An attempt ends at a wait. The task uses no worker or slot until one of its waits is due.
local defer = require("transitions.defer")
local open_text = require("storage.open_text")
local questions = require("scheduling.questions")
local requeue = require("transitions.requeue")
local states = require("storage.states")
local steps = require("storage.steps")
local strings = require("storage.strings")
local tx = require("storage.transaction")
local waits = require("scheduling.waits")

-- The handler may have gone past the question that is posed, or been changed to ask another.
local function pose_next_question(task, key)
  if task.question and not waits.has(task, task.question) then
    task.question = nil
  end
  local step = key and steps.load(task, key)
  if step and not step.ended_at then
    questions.pose(task, step)
  end
end

-- `effects` is opaque: what the runner needs so as not to repeat the attempt's spends and output.
return function(task, report, effects)
  strings.set("effects", task.id, effects)
  task.has_steps, task.error_kind = "1", nil
  open_text.finish(task)
  open_text.keep(task)
  pose_next_question(task, report.question)
  -- A step's wait for room is free, as it is for a task.
  local is_free = task.waiting_steps or report.waiting_for == "budget"
  if is_free or defer.charge(task, true) then
    local due_at = waits.due_at(task)
    if not due_at or due_at > tx.now then
      states.suspend(task, task.question and "question" or report.waiting_for)
    end
    requeue.after(task, due_at and due_at - tx.now or 0)
  end
  return "suspended", ""
end
