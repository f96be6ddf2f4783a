-- A whole run is cancelled or retried, in slices, oldest task first.
--
-- `is_cancelled` takes effect at once: no task of the run is claimed or writes, and new ones are
-- cancelled.
local backlog = require("scheduling.backlog")
local finish = require("transitions.finish")
local history = require("storage.history")
local retry = require("transitions.retry")
local runs = require("storage.runs")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")
local walk = require("storage.walk")

-- A run's name in a backlog. No task's id has a space.
local BACKLOG_PREFIX = "run "

-- A retry of the run reports a task that it leaves for one of these refusals.
local LEFT_FAILED = { abandoned = true, state_changed = true, trimmed = true }

local run_actions = { BACKLOG_PREFIX = BACKLOG_PREFIX }

local function begin_walk(run, by)
  runs.reopen(run)
  run.walk_from, run.walk_by, run.walk_at = 0, by, tx.now
  backlog.add(BACKLOG_PREFIX .. run.id)
end

-- "running", "cancelled", "failed" or "completed".
function run_actions.state_of(run)
  if runs.is_running(run) then
    return "running"
  end
  local first = tasks.find(run.id)
  if run.is_cancelled or first and first.run == run.id and first.state == "cancelled" then
    return "cancelled"
  end
  return run.unhandled > 0 and "failed" or "completed"
end

-- Refusals: "wrong_state", state
function run_actions.cancel(run, options)
  local state = run_actions.state_of(run)
  if state == "completed" or state == "failed" then
    if run.finishes_steps then -- Its tasks have finished, but their attempts may not have.
      run.finishes_steps, run.stop_from = nil, 0
      backlog.add(BACKLOG_PREFIX .. run.id)
    end
    return "wrong_state", state
  end
  run.is_cancelled = "1"
  begin_walk(run, options.by)
end

-- Refusals: "wrong_state", state | "run_expired", run | "trimmed"
function run_actions.retry(run, options)
  local state = run_actions.state_of(run)
  if runs.is_all_up_to(run, run.expired_to) then
    return "run_expired", run.id
  elseif state ~= "completed" and runs.is_all_up_to(run, run.trimmed_to) then
    return "trimmed"
  elseif
    state == "completed" or run.failed + run.cancelled + run.held == 0 and not run.is_cancelled
  then
    return "wrong_state", state
  end
  run.is_cancelled, run.left_failed, run.stop_from = nil, nil, nil
  begin_walk(run, options.by)
end

local function needs_retry(task)
  if task.index == "held" then
    return true
  elseif task.state == "completed" or not tasks.FINISHED[task.state] then
    return false
  elseif task.revive_with_spawner then -- A spawner that is forgetting steps may still drop it.
    local spawner = tasks.spawner_of(task)
    local is_down = spawner and (spawner.state == "failed" or spawner.state == "cancelled")
    return not (is_down or spawner and spawner.forget_from)
  end
  return states.is_unhandled(task)
end

local function visit(run, id)
  local task = tasks.load(id)
  if not task or task.run ~= run.id then
    sorted_sets.remove("run_tasks:" .. run.id, id) -- Its record was lost.
  elseif run.is_cancelled and not tasks.FINISHED[task.state] then
    history.add_note(task, "cancel", run.walk_by)
    finish.cancel(task)
  elseif run.is_cancelled then
    finish.stop_steps(task)
  elseif not task.erasing and needs_retry(task) then
    local refusal = retry(task, { in_crowd = true })
    if not refusal then
      history.add_note(task, "retry", run.walk_by)
    elseif task.needs_from_step or LEFT_FAILED[refusal] then
      run.left_failed = run.left_failed or id
    end
  end
end

local function stop_steps(run, id)
  local task = tasks.load(id)
  if task and task.run == run.id then
    finish.stop_steps(task)
  end
end

-- Go on until the work done reaches `limit`. Returns whether every task has been visited.
function run_actions.advance(run, limit)
  local key = "run_tasks:" .. run.id
  if run.walk_from then
    run.walk_from = walk(key, run.walk_from, limit, visit, run)
    if run.is_cancelled and not run.walk_from then
      -- Every task has finished. One whose record was lost would keep the run stored for ever.
      run.pending, run.ready, run.claimed, run.in_progress = 0, 0, 0, 0
    end
  end
  run.stop_from = run.stop_from and walk(key, run.stop_from, limit, stop_steps, run)
  return not (run.walk_from or run.stop_from)
end

return run_actions
