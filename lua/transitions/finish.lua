-- A task enters a final state, or is revived from one. For a completion, see complete.lua.
local backlog = require("scheduling.backlog")
local counters = require("storage.counters")
local events = require("storage.events")
local expiries = require("scheduling.expiries")
local hints = require("storage.hints")
local holds = require("storage.holds")
local names = require("storage.names")
local readiness = require("scheduling.readiness")
local rest = require("storage.rest")
local retrying = require("storage.retrying")
local runs = require("storage.runs")
local sequence_line = require("scheduling.sequence_line")
local sizes = require("storage.sizes")
local states = require("storage.states")
local step_lanes = require("scheduling.step_lanes")
local streams = require("storage.streams")
local tasks = require("storage.tasks")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")

-- The value of `cancels_subtasks` when the spawner has failed, and was not cancelled.
local AFTER_FAILURE = "after_failure"

local finish = {}

-- Have release_dependants.lua go through the task's children from the start.
function finish.notify_children(task)
  if task.has_children then
    task.notify_from = 0
    backlog.add(task.id)
  end
end

-- Have subtasks.lua go through the task's subtasks from the start.
function finish.review_subtasks(task)
  if task.has_subtasks then
    task.subtasks_from = 0
    backlog.add(task.id)
  end
end

-- Free a finished task's unique key, and tell all that wait for it. `task` may be peeked.
function finish.announce(id, task)
  if task.unique and not task.awaits_rest then -- Otherwise come_to_rest.lua frees the key.
    tasks.free_unique(task.unique)
  end
  if task.watched then
    hints.add("results", id)
    streams.announce(id, task)
    if task.has_waiters then
      backlog.add(id)
    end
  end
  if task.has_children then
    finish.notify_children(tasks.load(id))
  end
end

local function report_failure(task)
  counters.add_for_handler(names.lanes[task.lane], "failures", task.reason)
  if task.reason == "dependency_failed" then
    events.cascade(task.cause)
  else
    events.about_task("task_failed", task, {
      reason = task.reason,
      error = task.error_kind,
      unread_signals = task.unread > 0 and task.unread,
    })
  end
end

-- Have on_failure.lua create the task for the `on_failure` handler. The run stays open until then.
local function call_on_failure(task)
  if task.on_failure and not task.on_failure_due then
    local run = runs.begin(task)
    task.on_failure_due, run.creating = "1", run.creating + 1
    backlog.add(task.id)
  end
end

local function enter_final_state(task, state, reason, cause)
  if runs.is_cancelled(task) and (state == "cancelled" or reason == "dependency_failed") then
    state, reason, task.revive_with_spawner = "cancelled", nil, task.spawner and "1"
  end
  if state == "failed" then -- Before its state changes, so that a new run counts the failure.
    call_on_failure(task)
  end
  states.set(task, state)
  task.finished_at, task.question = tx.now, nil
  retrying.remove(task)
  if task.waiting_steps then
    step_lanes.withdraw_all(task)
  end
  if task.fix_cause then
    holds.finish(task)
  end
  if task.index ~= "running" then
    readiness.place(task)
  end
  finish.announce(task.id, task)
  task.cancels_subtasks = task.has_subtasks and (state == "failed" and AFTER_FAILURE or "1")
  finish.review_subtasks(task)
  if task.awaits_rest then
    backlog.add(task.id)
  end
  if task.expires_at then
    expiries.remove(task.id)
  end
  if reason == "expired" then
    task.reason, task.expires_at = reason, nil
    counters.add(tasks.sums(task), "expired", 1)
  elseif reason then
    task.reason, task.cause = reason, cause
    report_failure(task)
  end
end

-- A failure has a `reason`, and may have a `cause`: the id of another task that is to blame.
function finish.as(task, state, reason, cause)
  if task.index ~= "running" then
    readiness.remove(task)
  end
  enter_final_state(task, state, reason, cause)
end

-- These two end a ready task that the caller is taking out of its lane.
function finish.cancel_taken(task, reason)
  enter_final_state(task, "cancelled", reason)
end

function finish.fail_taken(task, reason)
  enter_final_state(task, "failed", reason)
end

local function tell_worker(task)
  hints.add("worker:" .. tokens.claim_of(task).worker, "revoked")
end

-- Stop an attempt that was allowed to finish its steps. Returns whether there was one.
function finish.stop_steps(task)
  local was_finishing = task.finishes_steps and task.index == "running"
  task.finishes_steps = nil
  if was_finishing then
    tell_worker(task)
  end
  return was_finishing
end

-- Call this before revoking an attempt whose steps in flight should finish and be stored. They may
-- have had their effects already, and a retry would repeat them.
local function let_steps_finish(task)
  if task.index == "running" and not task.revoked and not runs.is_cancelled(task) then
    task.finishes_steps = "1"
    local run = runs.of(task)
    if run then
      run.finishes_steps = "1"
    end
  end
end

-- Finish a task that may be running. Its attempt keeps its slots until it stops, and is then
-- recorded as `outcome`. The attempt can write no more, unless the task has `finishes_steps`.
local function revoke(task, outcome, state, reason, cause)
  if task.index == "running" and not task.revoked then
    task.revoked = outcome
    if task.debounce_ms then -- No later task of its key may start until this attempt has stopped.
      rest.await(task)
    end
    tell_worker(task)
  end
  finish.as(task, state, reason, cause)
end

function finish.cancel(task)
  finish.stop_steps(task)
  revoke(task, "cancelled", "cancelled")
end

-- End a task for good, so that nothing runs because it has ended. It gets no undo and no retry. Its
-- subtasks, children and waiters see `abandoned`, and are abandoned in their turn. A task that has
-- already failed or been cancelled keeps its state. Its children include its undo and the task of
-- its `on_failure` handler.
function finish.abandon(task)
  if task.abandoned or task.state == "completed" then
    return
  end
  task.abandoned = "1"
  if not tasks.FINISHED[task.state] then
    return finish.cancel(task)
  end
  finish.stop_steps(task)
  finish.notify_children(task)
  finish.review_subtasks(task)
end

-- Cancel an unfinished subtask, if its spawner has just been cancelled or failed for good.
function finish.cancel_with_spawner(task)
  local spawner = tasks.spawner_of(task)
  if spawner and spawner.abandoned then
    return finish.abandon(task)
  elseif not (spawner and spawner.cancels_subtasks) or tasks.FINISHED[task.state] then
    return
  elseif spawner.cancels_subtasks == AFTER_FAILURE then
    let_steps_finish(task)
    revoke(task, "cancelled", "cancelled")
    task.cancels_subtasks = task.has_subtasks and AFTER_FAILURE
  else
    finish.cancel(task)
  end
  task.revive_with_spawner = "1"
end

-- A running attempt has passed a limit, which fails its task at once.
function finish.stop_at_limit(task, reason, cause)
  task.failures, task.error_kind, task.passed_limit = task.failures + 1, nil, reason
  let_steps_finish(task)
  revoke(task, "error", "failed", reason, cause)
end

-- Make a failed or cancelled task pending again. This does not undo the cancel of its run, or
-- revive a subtask that its spawner has forgotten.
function finish.revive(task)
  if task.forgotten or task.needs_from_step or runs.is_trimmed(task) or runs.has_expired(task) then
    return
  elseif task.abandoned or sequence_line.has_stale_steps(task) then
    return
  end
  sequence_line.send_to_back(task)
  task.finished_at, task.reason, task.cause, task.due_at = nil, nil, nil, nil
  task.expired, task.error_kind, task.failed_parent = nil, nil, nil
  task.failed_subtask, task.revive_with_spawner, task.cancels_subtasks = nil, nil, nil
  sizes.forget(task)
  if runs.is_cancelled(task) then
    return finish.as(task, "cancelled")
  end
  states.set(task, "pending")
  if task.unique then
    tasks.take_unique(task.id, task.unique)
  end
  if task.expires_at then
    expiries.add(task.id, task.expires_at)
  end
  finish.review_subtasks(task)
  readiness.update(task)
  finish.notify_children(task)
  finish.revive_spawner(tasks.spawner_of(task), task)
end

-- A subtask has been revived. Revive its spawner too, if that failed because of it.
function finish.revive_spawner(spawner, subtask)
  if not spawner or spawner.failed_subtask ~= subtask.id or spawner.erasing then
    return
  elseif tasks.unique_rival(spawner) then
    spawner.cause, spawner.failed_subtask = nil, nil -- It is left for an operator to retry.
  elseif spawner.state == "failed" then
    finish.revive(spawner)
  end
end

return finish
