-- An attempt has found that its code no longer fits the task's stored calls. The task waits for a
-- fix, and is charged nothing. It is not suspended, so no signal, answer or deadline wakes it.
local builds = require("storage.builds")
local holds = require("storage.holds")
local indexes = require("storage.indexes")
local states = require("storage.states")
local tokens = require("storage.tokens")
local trials = require("scheduling.trials")
local tx = require("storage.transaction")
local workers = require("storage.workers")

-- If the previous attempt was not held, the task may have moved on, so the list starts again.
local function builds_that_tried(task)
  local earlier = task.held_attempt == task.attempt - 1 and task.tried_by or ""
  local build = workers.build_of(tokens.claim_of(task))
  return build and builds.with(earlier, build) or earlier
end

return function(task, report)
  task.tried_by, task.held_attempt = builds_that_tried(task), task.attempt
  task.held_at = task.fix_cause == report.cause and task.held_at or tx.now
  task.fix_cause, task.fix_call, task.can_choose = report.cause, report.call, report.can_choose
  task.choice, task.error_kind, task.due_at = nil, nil, nil
  states.set(task, "pending")
  indexes.enter(task, "held", task.held_at)
  holds.add(task)
  trials.offer(task)
end
