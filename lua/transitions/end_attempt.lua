-- An attempt ends, in any way. Its lease and slots are freed, and its outcome decides what follows.
local breakers = require("scheduling.breakers")
local budgets = require("transitions.budgets")
local build_verdicts = require("scheduling.build_verdicts")
local complete = require("transitions.complete")
local counters = require("storage.counters")
local defer = require("transitions.defer")
local fail_count_and_requeue = require("transitions.fail_count_and_requeue")
local finish = require("transitions.finish")
local follow_ups = require("transitions.follow_ups")
local history = require("storage.history")
local hold = require("transitions.hold")
local holds = require("storage.holds")
local indexes = require("storage.indexes")
local leases = require("storage.leases")
local limits = require("scheduling.limits")
local measure = require("transitions.measure")
local names = require("storage.names")
local narrower = require("scheduling.narrower")
local outage = require("transitions.outage")
local readiness = require("scheduling.readiness")
local requeue = require("transitions.requeue")
local retrying = require("storage.retrying")
local risky_tasks = require("scheduling.risky_tasks")
local sequences = require("storage.sequences")
local step_lanes = require("scheduling.step_lanes")
local step_tries = require("transitions.step_tries")
local streams = require("storage.streams")
local suspend = require("transitions.suspend")
local tasks = require("storage.tasks")
local tenants = require("scheduling.tenants")
local tokens = require("storage.tokens")
local trial_requests = require("scheduling.trial_requests")
local tx = require("storage.transaction")
local verdicts = require("scheduling.verdicts")

local WRITES_LOST = { outcome = "interrupted", uncharged = "1" }

local observe_run = counters.histogram("run")

-- A subtask's failure has escaped from its spawner. Retrying the subtask revives the spawner.
local function fail_with_subtask(task, subtask)
  if subtask.state ~= "failed" and subtask.state ~= "cancelled" then
    return defer.by(task, 0, true) -- The subtask has been retried already.
  end
  local cause = subtask.reason == "dependency_failed" and subtask.cause or subtask.id
  task.failed_subtask = subtask.id
  finish.as(task, "failed", "dependency_failed", cause)
end

-- Failures of one kind in many tasks may be the fault of a resource or of the build, so their
-- breakers count them.
local function fail_and_tell_breakers(task, report)
  -- If the handler stored a step in response to this failure, a subtask's retry must not revive it.
  task.needs_from_step = report.fatal and report.needs_from_step
  local subtask = report.subtask and not task.needs_from_step and tasks.find(report.subtask)
  if subtask then
    return fail_with_subtask(task, subtask)
  end
  build_verdicts.failure(task, report)
  local is_news = report.kind and not (report.fatal or report.counted)
  if is_news and not build_verdicts.is_suspect(task, report) then
    local needs = names.lanes[task.lane].needs
    verdicts.shared_first(needs, narrower.among(needs), function(need, narrow_names)
      verdicts.failure(need, task, narrow_names, report.kind)
    end)
  end
  fail_count_and_requeue(task, report)
end

local function fail_and_tell_build(task, report)
  build_verdicts.failure(task, report)
  fail_count_and_requeue(task, report)
end

-- What each outcome does to a task that has not completed. A function may return an outcome and a
-- detail, which are then recorded instead of the reported ones.
local TRANSITIONS = {
  error = fail_and_tell_breakers,
  timeout = fail_and_tell_breakers,
  crashed = fail_and_tell_build,
  stalled = fail_and_tell_build,
  orphaned = function(task, report)
    risky_tasks.count_lost_worker(task)
    fail_count_and_requeue(task, report)
  end,
  outage = outage.of_attempt,
  deferred = function(task, report)
    task.approval, task.defer_count = report.approval, task.defer_count + 1
    defer.by(task, tonumber(report.delay_ms) or 0)
  end,
  interrupted = function(task, report)
    task.alone = task.alone or report.alone
    if report.redis_full then
      return requeue.until_room(task)
    elseif report.uncharged then
      return requeue.after(task, 0)
    end
    defer.by(task, 0, task.new_steps > 0)
  end,
  suspended = function(task, report, effects)
    holds.resolve(task)
    task.lost_workers = nil -- It has run to a wait without killing its worker.
    return suspend(task, report, effects)
  end,
  held = hold,
  -- The handler completed, but not all its follow-ups can be created, so none is.
  completed = function(task, report)
    local capped_by = budgets.lacks_room(task, report.followups + 0)
    if capped_by then
      task.failures, task.refused_followups = task.failures + 1, report.followups + 0
      finish.as(task, "failed", "followups_exhausted", capped_by)
      return "error", "followups_exhausted"
    end
    defer.by(task, 0) -- A failover has lost some of the staged follow-ups.
    return "interrupted", ""
  end,
}

local function apply(task, outcome, value, report)
  task.error_kind = outcome ~= "completed" and (report.kind or outcome) or nil
  -- A step that met an outage may have to wait before it meets the next.
  if outcome ~= "outage" and not task.waiting_steps then
    tasks.forget_outages(task)
  end
  if task.overspent then -- The task may only have inherited that resource's budget.
    requeue.add_need(task, task.overspent)
    task.overspent = nil
  end
  local instead, detail = (TRANSITIONS[outcome] or TRANSITIONS.interrupted)(task, report, value)
  return instead or outcome, detail or value, report.error_type
end

-- The task was cancelled, or passed a limit, while the attempt ran. Its report does not count.
local function apply_revocation(task)
  local outcome, limit = task.revoked, task.passed_limit or "budget_exceeded"
  task.revoked, task.passed_limit, task.finishes_steps = nil, nil, nil
  readiness.place(task)
  return outcome, outcome == "error" and limit or ""
end

-- Returns the outcome that was recorded.
local function end_without_completing(task, ...)
  local was_revoked = task.revoked
  task.index = nil
  retrying.remove(task)
  local outcome, detail, error_type = (task.revoked and apply_revocation or apply)(task, ...)
  follow_ups.discard(task)
  history.add_attempt(task, outcome, detail, error_type)
  streams.announce(task.id, task)
  if was_revoked and tasks.FINISHED[task.state] then
    measure.task(task) -- Housekeeping's cursor may already be past the task's `finished_at`.
  end
  return outcome
end

local function tell_breakers_of_success(id, lane)
  for _, need in ipairs(lane.needs) do
    if breakers.load(need) then
      verdicts.success(need, tasks.load(id))
    end
  end
end

local function release_resources(id, lane)
  for _, need in ipairs(lane.needs) do
    limits.release(need, id)
    breakers.release(need, id)
    trial_requests.announce_room(need)
  end
end

-- `task` is as `tasks.peek` gives it. `value` is opaque: the result, or what went wrong. `report`
-- has the `outcome`, and the fields that `TRANSITIONS` reads. Returns whether the task completed.
return function(id, task, value, report)
  if report.first_success then
    build_verdicts.success(names.lanes[task.lane], report)
  end
  -- If Redis has lost a write that it acknowledged, the outcome may depend on steps that are gone.
  if report.last_update and report.last_update + 0 > (task.last_update or 0) + 0 then
    value, report = "writes_lost", WRITES_LOST
  end
  if task.running_tries then
    task = tasks.load(id)
    if step_tries.cut_short(task, report.outcome) and report.outcome == "timeout" then
      report.counted = "1" -- The needs of the steps that were running have taken the blame.
    end
  end
  if task.waiting_steps then
    task = tasks.load(id)
    step_lanes.withdraw_all(task, report.outcome == "suspended")
  end
  local outcome, lane, entry = report.outcome, names.lanes[task.lane], indexes.entry(id, task)
  local sums, completes = counters.of(lane.queue), outcome == "completed" and not task.revoked
  leases.release(id, entry)
  if completes and lane.has_needs then
    tell_breakers_of_success(id, lane)
  end
  if completes and report.followups then
    task = tasks.load(id)
    completes = follow_ups.accept(task, report.followups + 0)
  end
  if completes then
    if report.state_bytes then
      value = sequences.save(tasks.load(id), value, report.state_bytes + 0)
    end
    complete(id, task, entry, sums, value)
  else
    outcome = end_without_completing(tasks.load(id), outcome, value, report)
  end
  if lane.has_needs then
    release_resources(id, lane)
  end
  if task.tenant then
    tenants.count_attempt(lane, task.tenant, -1)
  end
  if completes then
    counters.add(sums, lane.route.completions, 1)
  else
    counters.add_for_handler(lane, "attempts", outcome)
  end
  observe_run(sums, tx.now - tokens.claim_of(task).at)
  return completes
end
