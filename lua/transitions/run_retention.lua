-- Retention treats a run as a whole: it is measured, trimmed and erased as one, once it has ended.
--
-- A task whose own retention has ended waits in the index `kept`, and the run expires when all its
-- tasks are there. A review visits every task of an ended run, to measure it and to count those not
-- yet in `kept`. The work is done in slices, and `runs_to_tidy` lists the runs with work left. It
-- uses these fields of a run:
--
--   reviewed_at, review_from   when its last review began, and how far that has come
--   bytes, trimmable_bytes     what the review has measured
--   ended_at, has_failed       when its last task finished; whether it counts as failed work
--   is_sized                   it may have an entry in `sizes`
--   unexpired                  how many of the reviewed tasks are not yet in `kept`
--   trimmed_to, expired_to     tasks with serials up to these are trimmed, or expired
--   trim_from, expire_from     how far that has been carried out
local backlog = require("scheduling.backlog")
local erase = require("transitions.erase")
local indexes = require("storage.indexes")
local measure = require("transitions.measure")
local run_actions = require("transitions.run_actions")
local runs = require("storage.runs")
local sizes = require("storage.sizes")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local tasks = require("storage.tasks")
local trim = require("transitions.trim")
local tx = require("storage.transaction")
local walk = require("storage.walk")

local BYTES_PER_RUN = 600
-- The run's name in a backlog. Release 1.1 would take "run <id>" for a retry of the run.
local BACKLOG_PREFIX = "tidy "

-- The tasks of expired runs are erased from their own backlog, which is empty once all have gone.
local run_retention = { BACKLOG_PREFIX = BACKLOG_PREFIX, BACKLOG = backlog.of_request("retention") }

-- Is the task's run still being erased? After that, only tasks that others need are left of it.
function run_retention.is_expiring(task)
  return runs.has_expired(task)
    and (runs.of(task).expire_from or not backlog.is_empty(run_retention.BACKLOG))
end

-- Expire a run. Its tasks are erased in slices, but from now on none can be retried.
function run_retention.expire(run)
  run.expired_to, run.expire_from, run.review_from = tx.last_ticket, 0, nil
  sizes.remove_entry(sizes.name_of_run(run.id))
  runs.list_for_tidying(run)
end

-- Trim a run. Its tasks are trimmed in slices, but from now on none can be retried.
function run_retention.trim(run, ended_at)
  local name = sizes.name_of_run(run.id)
  local _, bytes, trimmable = sizes.entry(name)
  sizes.set_entry(name, "trimmed", ended_at, bytes - trimmable, 0)
  run.trimmed_to, run.trim_from = tx.last_ticket, 0
  if run.review_from then -- What the review has measured so far is out of date.
    runs.ask_for_review(run)
  end
  runs.list_for_tidying(run)
end

-- The retention of one of the run's tasks has ended.
function run_retention.note_expiry(run, task)
  if task.index == "kept" then
    return
  end
  indexes.leave(task)
  indexes.enter(task, "kept", task.finished_at)
  if runs.is_running(run) or task.serial >= (run.review_from or math.huge) then
    return -- A review has yet to see the task.
  elseif not run.unexpired then
    return runs.ask_for_review(run)
  end
  run.unexpired = run.unexpired - 1
  if run.unexpired <= 0 and not run.review_from then
    runs.ask_for_review(run)
  end
end

-- Load a task of the run. If its record was lost, remove it from the run and return nil.
local function member(run, id)
  local task = tasks.load(id)
  if task and task.run == run.id then
    return task
  end
  runs.remove(run.id, id)
end

local function expire_member(run, id)
  local task = member(run, id)
  if task and not task.erasing and runs.has_expired(task) then
    sizes.forget(task) -- If it outlasts the run, sweep.lua counts it on its own.
    erase.expire(task)
  end
end

local function trim_member(run, id)
  local task = member(run, id)
  if task and not task.trimmed and runs.is_trimmed(task) then
    trim(task)
  end
end

local function review_member(run, id)
  local task = member(run, id)
  if not task or runs.has_expired(task) or not run.unexpired then
    return
  elseif task.index == "running" then -- The end of its attempt asks for another review.
    run.unexpired = nil
    return
  end
  sizes.forget(task)
  task.size = 0
  local bytes, trimmable = sizes.of(task)
  run.bytes, run.trimmable_bytes = run.bytes + bytes, run.trimmable_bytes + trimmable
  run.ended_at = math.max(run.ended_at, task.finished_at or tx.now)
  run.unexpired = run.unexpired + (task.index == "kept" and 0 or 1)
  local awaits_a_person = task.needs_from_step and task.state == "failed"
  if awaits_a_person and states.is_unhandled(task) or measure.blocks_a_retry(task) then
    run.has_failed = run.has_failed or not task.trimmed and "1" or nil
  end
end

local function begin_review(run)
  run.reviewed_at, run.review_from, run.unexpired, run.has_failed = tx.now, 0, 0, nil
  run.bytes, run.trimmable_bytes, run.ended_at = BYTES_PER_RUN, 0, 0
end

local function end_review(run)
  if run.unexpired == 0 then
    run_retention.expire(run)
  elseif run.unexpired then
    local is_failed = run.has_failed or run_actions.state_of(run) == "failed"
    local class = is_failed and "failed" or run.trimmable_bytes > 0 and "whole" or "trimmed"
    sizes.set_entry(sizes.name_of_run(run.id), class, run.ended_at, run.bytes, run.trimmable_bytes)
    run.is_sized = "1"
  end
  run.bytes, run.trimmable_bytes, run.ended_at, run.has_failed = nil, nil, nil, nil
end

-- Do the next part of the run's work. Returns whether there was any.
local function do_next(run, limit)
  local key = "run_tasks:" .. run.id
  if run.expire_from then
    run.expire_from = walk(key, run.expire_from, limit, expire_member, run)
  elseif run.trim_from then
    run.trim_from = walk(key, run.trim_from, limit, trim_member, run)
  elseif runs.is_running(run) or runs.is_all_up_to(run, run.expired_to) then
    return false
  elseif not run.reviewed_at then
    begin_review(run)
  elseif run.review_from then
    run.review_from = walk(key, run.review_from, limit, review_member, run)
    if not run.review_from and runs.exists(run.id) then
      end_review(run)
    end
  else
    return false
  end
  return true
end

-- Go on until the work done reaches `limit`. Returns whether nothing is left to do.
function run_retention.advance(run, limit)
  while runs.exists(run.id) and do_next(run, limit) do
    if tx.work_done >= limit then
      runs.list_for_tidying(run)
      return false
    end
  end
  runs.stop_tidying(run.id)
  return true
end

-- As `advance`, but the erasures that follow are left in `run_retention.BACKLOG`.
function run_retention.advance_apart(run, limit)
  local is_done = run_retention.advance(run, limit)
  if run.expired_to then
    backlog.store_recent(run_retention.BACKLOG)
  end
  return is_done
end

-- Do a slice of the listed runs' work. Returns whether any is left.
function run_retention.advance_listed()
  local limit = tx.work_done + tx.SLICE
  for _, id in ipairs(sorted_sets.members_up_to(runs.TO_TIDY, math.huge, tx.SLICE)) do
    local run = runs.load(id)
    tx.work_done = tx.work_done + 1
    if not run then
      runs.stop_tidying(id)
    elseif not run_retention.advance_apart(run, limit) or tx.work_done >= limit then
      break
    end
  end
  return sorted_sets.first(runs.TO_TIDY) ~= nil
end

return run_retention
