-- The rule for a step's `max_failures` and `backoff` (see step_tries.lua).
--
-- From its first failure, the step has an open row. That has the count of `failures`, the last
-- error as its value, and `due_at`, when the next try may start.
local steps = require("storage.steps")
local store_step = require("transitions.store_step")
local tx = require("storage.transaction")

local step_retries = {}

function step_retries.check(task, try, terms)
  local step = terms.has_failed and steps.load(task, try.key)
  local due_at = step and tonumber(step.due_at)
  if due_at and due_at > tx.now then
    return { waiting_for = "backoff", ends_at = due_at }
  end
end

-- A try has ended, and it or an earlier one has failed. `detail` is its error if another will
-- follow. Otherwise the caller goes on to store how the step has ended.
function step_retries.count(task, key, lines, ending, detail)
  local step = store_step.open(task, key, lines)
  if not step or step.ended_at then
    return
  end
  step.failures, step.max_failures = ending.failures, ending.max_failures
  step.is_last, step.due_at = ending.is_last, ending.backoff_ms and tx.now + ending.backoff_ms
  if ending.outcome == "error" then
    step.error_kind = ending.kind
  end
  if step.due_at then
    step.value = detail
    -- The task may suspend for the backoff. `max_failures` bounds that, so it is no deferral.
    task.free_restarts = task.free_restarts - 1
  end
  steps.save(task, step)
end

function step_retries.has_tries_left(step)
  return step.failures and not step.is_last
end

-- Forget how a step has ended, as by an outage, but keep its count.
function step_retries.reopen(task, step)
  step.failed, step.cancelled, step.ended_at, step.after = nil, nil, nil, nil
  steps.amend(task, step)
end

return step_retries
