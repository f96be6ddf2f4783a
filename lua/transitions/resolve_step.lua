-- A person gives the result of a step with `once` that has none, and its task is retried.
--
-- The row is opened again, with the line `given` and the result as its value. The next attempt
-- stores that result, because only the handler knows the step's type and its undo.
local retry = require("transitions.retry")
local steps = require("storage.steps")

-- A step that began after this one had failed may be the handler's answer, such as paying another
-- way. A replay that got a result instead would act as if that had never happened.
local function has_gone_on(task, step)
  return step.ended_at and steps.any_from(task, (step.after or step.number) + 1)
end

-- Refusals: "wrong_state", state | "still_stopping" | "has_result" | "gone_on" | those of retry.lua
return function(task, key, value)
  local step = steps.load(task, key)
  if task.state ~= "failed" and task.state ~= "cancelled" then
    return "wrong_state", task.state
  elseif task.index == "running" then
    return "still_stopping"
  elseif not (step and step.once and (step.in_doubt or step.failed)) then
    return "has_result"
  elseif has_gone_on(task, step) then
    return "gone_on"
  end
  local refusal, subject = retry(task, {})
  if refusal then
    return refusal, subject
  end
  step.failed, step.cancelled, step.failures, step.ended_at, step.after = nil, nil, nil, nil, nil
  step.in_doubt, step.given, step.value = "1", "1", value
  steps.amend(task, step)
end
