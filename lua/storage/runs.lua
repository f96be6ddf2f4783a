-- Records of runs. A task with no subtasks or follow-ups is a run by itself, and needs no record.
--
-- `run_tasks:<id>` has a run's tasks by serial. Its record has their number in each state, and:
--
--   unhandled        how many have failed with no spawner above them that completed
--   creating         how many have follow-ups still to be created
--   held             how many are held for a fix
--   spent, budget    as for a task
--   is_cancelled     none of its tasks may start
--   walk_from        the serial at which its cancel or retry goes on (transitions/run_actions.lua)
--   walk_by, walk_at who asked for that cancel or retry, and when
--   failed_at        when one of its tasks last failed
--   left_failed      a task that its last retry skipped, as one that needs a retry from a step
--   finishes_steps   one of its revoked attempts was allowed to finish its steps in flight
--   stop_from        the serial at which a cancel of the failed run goes on stopping such attempts
--
-- transitions/run_retention.lua explains the other fields.
local hints = require("storage.hints")
local records = require("storage.records")
local sizes = require("storage.sizes")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local STATES = { "pending", "ready", "claimed", "in_progress", "completed", "failed", "cancelled" }
local COUNTS = { "unhandled", "creating", "held", unpack(STATES) }
-- stylua: ignore
local NUMBERS = {
  "walk_from", "walk_at", "stop_from", "failed_at", "review_from", "reviewed_at", "ended_at",
  "bytes", "trimmable_bytes", "unexpired", "trim_from", "trimmed_to", "expire_from", "expired_to",
}

local runs = records.of_kind("run", { spent = "0" }, NUMBERS, COUNTS)

runs.STATES, runs.TO_TIDY = STATES, "runs_to_tidy"

function runs.is_running(run)
  return run.pending + run.ready + run.claimed + run.in_progress + run.creating > 0
    or run.walk_from ~= nil
end

function runs.list_for_tidying(run)
  sorted_sets.add(runs.TO_TIDY, run.id, tx.now)
end

function runs.stop_tidying(id)
  sorted_sets.remove(runs.TO_TIDY, id)
end

local function clear_review(run)
  run.reviewed_at, run.review_from, run.unexpired = nil, nil, nil
end

function runs.ask_for_review(run)
  clear_review(run)
  runs.list_for_tidying(run)
end

-- The run has changed, so it no longer counts as finished work until it is reviewed again.
function runs.reopen(run)
  if run.is_sized then
    sizes.remove_entry(sizes.name_of_run(run.id))
  end
  clear_review(run)
  run.is_sized = nil
end

-- Does every task of the run have this serial or a lower one? A task can join a run that had ended.
function runs.is_all_up_to(run, serial)
  return serial and not sorted_sets.range("run_tasks:" .. run.id, serial + 1, 1)[1]
end

function runs.before_write(run)
  if runs.is_running(run) then
    return
  elseif run.watched then
    run.watched = nil
    hints.add("results", run.id)
  end
  if not (run.reviewed_at or runs.is_all_up_to(run, run.expired_to)) then
    runs.list_for_tidying(run)
  end
end

-- Is this the record of an old run whose id a new task may have taken? A record can outlast its
-- first task, if a task outside the run still needs one of the others.
local function is_remnant(run)
  return not runs.is_running(run)
    and (run.failed + run.cancelled == 0 or runs.is_all_up_to(run, run.expired_to))
end

-- The run that a user means by `id`. Nil if there is none, or if the id now names a lone task.
function runs.find(id)
  local run = runs.load(id)
  local task = run and is_remnant(run) and tasks.find(id)
  return not (task and not task.run) and run or nil
end

-- The run that a name in a backlog stands for, if the name is `prefix` and a run's id.
function runs.named(prefix, name)
  local id = string.match(name, "^" .. prefix .. "(.*)$")
  return id and runs.load(id)
end

function runs.of(task)
  return task.run and runs.load(task.run) or nil
end

function runs.is_cancelled(task)
  local run = runs.of(task)
  return run and run.is_cancelled
end

-- Has the task's run expired? The task may still be stored, if one outside the run needs it.
function runs.has_expired(task)
  local run = runs.of(task)
  return run and task.serial <= (run.expired_to or 0)
end

-- Is the task trimmed, or in a run that is being trimmed?
function runs.is_trimmed(task)
  local run = runs.of(task)
  return task.trimmed or run and task.serial <= (run.trimmed_to or 0)
end

-- Count a task that changes state. `from` is nil for a new task, and `to` is nil for an erased one.
function runs.move(run, from, to)
  runs.reopen(run)
  if from then
    run[from] = (run[from] or 0) - 1
  end
  if to then
    run[to] = (run[to] or 0) + 1
  end
end

function runs.add(id, task)
  local run = runs.load(id) or runs.new(id)
  task.run = id
  runs.move(run, nil, task.state)
  sorted_sets.add("run_tasks:" .. id, task.id, task.serial)
  return run
end

-- The task's run. If the task was alone until now, this creates the record.
function runs.begin(task)
  local run = runs.of(task)
  if not run then
    local earlier = runs.load(task.id)
    if earlier and is_remnant(earlier) then
      earlier.is_cancelled, earlier.budget = nil, nil
    end
    run = runs.add(task.run or task.id, task)
    run.spent, run.watched = task.spent, task.watched
  end
  return run
end

function runs.remove(id, task_id)
  sorted_sets.remove("run_tasks:" .. id, task_id)
  if not sorted_sets.first("run_tasks:" .. id) then
    sizes.remove_entry(sizes.name_of_run(id))
    runs.stop_tidying(id)
    runs.delete(id)
  end
end

return runs
