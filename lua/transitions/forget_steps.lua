-- Steps are forgotten so that they run again: after a failure escaped, or by a person's retry.
local budgets = require("transitions.budgets")
local open_text = require("storage.open_text")
local readiness = require("scheduling.readiness")
local step_once = require("transitions.step_once")
local step_retries = require("transitions.step_retries")
local steps = require("storage.steps")
local store_step = require("transitions.store_step")
local stream_rows = require("storage.stream_rows")
local subtasks = require("transitions.subtasks")
local tx = require("storage.transaction")
local waits = require("scheduling.waits")

local forget_steps = {}

local function forget(task, step)
  if step.signal then
    store_step.return_signal(task, step)
  elseif step.task then
    subtasks.forget(task, step)
  end
  waits.remove(task, step.key)
  steps.remove(task, step)
  tx.work_done = tx.work_done + 1
  tx.count_bytes(#step.value)
end

-- An attempt forgets failed steps, waits and cancels. They still count against the task's limits,
-- but not as the attempt's progress. Only a person's retry can forget a completed step or spawn.
function forget_steps.by_key(task, keys)
  for _, key in ipairs(keys) do
    local step = steps.load(task, key)
    if step and step.cancelled and not step.failed then
      step.cancelled = nil
      steps.amend(task, step)
    elseif step and step.once then
      step_once.keep(task, step)
    elseif step and step.failed and step_retries.has_tries_left(step) then
      step_retries.reopen(task, step)
    elseif step and (step.failed or step.kind ~= "step" and step.kind ~= "spawn") then
      task.new_steps = task.new_steps
        - ((step.opened or step.attempt) + 0 == task.attempt and 1 or 0)
      forget(task, step)
      steps.add_cost(task, key, step.cost or "0") -- The step's next row starts with this.
    end
  end
end

-- Forget a slice of the steps numbered `forget_from` or more, newest first, until the work done
-- reaches `limit`. Returns whether all are forgotten.
function forget_steps.advance(task, limit)
  for _, key in ipairs(steps.newest(task, tx.SLICE)) do
    if tx.work_done >= limit or steps.number_of(task, key) < task.forget_from then
      break
    end
    local step = steps.load(task, key) or { key = key, value = "" } -- Its row may have been lost.
    task.step_count = task.step_count - 1
    task.stream_kept = task.stream_kept and (step.stream_kept or stream_rows.start_of(1))
    budgets.add_followups(task, step.own and -1 or 0)
    forget(task, step)
  end
  if steps.any_from(task, task.forget_from) then
    tx.work_done = math.max(tx.work_done, limit)
    return false
  end
  task.forget_from = nil
  open_text.take_copies(task) -- They may be of steps that will now run again.
  if task.state == "pending" then
    readiness.update(task)
  end
  return true
end

return forget_steps
