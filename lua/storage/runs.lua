-- Runs. A task with no subtasks or follow-ups is a run of its own, and needs no record.
--
-- `run_tasks:<id>` has a run's tasks by serial. Its record has their number in each state, and:
--
--   unhandled        how many have failed with no spawner above them that completed
--   creating         how many have follow-ups still to be created
--   held             how many are held for a fix
--   spent, budget    as for a task
--   is_cancelled     nothing more of it may start
--   walk_from        where its cancel or retry goes on (see transitions/run_actions.lua)
--   walk_by          who asked for that
--   left_failed      a task that its last retry left, because it needs a retry from a step
--   finishes_steps   an attempt of it has been allowed to finish its steps
--   stop_from        after it has failed, how far a cancel has come in stopping such attempts
local hints = require("storage.hints")
local records = require("storage.records")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")

local STATES = { "pending", "ready", "claimed", "in_progress", "completed", "failed", "cancelled" }

local numeric, defaults = { walk_from = true, stop_from = true }, { spent = "0" }
for _, name in ipairs({ "unhandled", "creating", "held", unpack(STATES) }) do
  numeric[name], defaults[name] = true, 0
end

local runs = records.of_kind("run", numeric, defaults)

runs.STATES = STATES

function runs.is_running(run)
  return run.pending + run.ready + run.claimed + run.in_progress + run.creating > 0
    or run.walk_from ~= nil
end

function runs.before_write(run)
  if run.watched and not runs.is_running(run) then
    run.watched = nil
    hints.add("results", run.id)
  end
end

-- Completed tasks can outlast the first of their run, whose id a new task may then take.
local function is_remnant(run)
  return run.failed + run.cancelled == 0 and not runs.is_running(run)
end

-- The run that a user means by an id, unless that is a lone task.
function runs.find(id)
  local run = runs.load(id)
  local task = run and is_remnant(run) and tasks.find(id)
  return not (task and not task.run) and run or nil
end

function runs.of(task)
  return task.run and runs.load(task.run) or nil
end

function runs.is_cancelled(task)
  local run = runs.of(task)
  return run and run.is_cancelled
end

-- A task of the run has moved. A new one has no `from`, and one that goes has no `to`.
function runs.move(run, from, to)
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

-- The run of a task that is to have company.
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
    runs.delete(id)
  end
end

return runs
