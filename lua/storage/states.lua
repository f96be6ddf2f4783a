-- Changes a task's state, and keeps the counts of its queue, its run and suspended tasks in step.
local counters = require("storage.counters")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local names = require("storage.names")
local runs = require("storage.runs")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local states = {}

-- The hash `suspended` counts tasks by "<queue> <what they wait for>".
local function count_suspended(task, change)
  hashes.count("suspended", names.lanes[task.lane].queue .. " " .. task.suspended, change)
  if task.suspended == "question" then
    sorted_sets.add(indexes.keys.asking, indexes.entry(task.id, task), change > 0 and tx.now)
  end
end

-- `waiting_for` is "question", "signal", "task" or "sleep".
function states.suspend(task, waiting_for)
  task.suspended = waiting_for
  count_suspended(task, 1)
end

function states.end_suspension(task)
  if task.suspended then
    count_suspended(task, -1)
    task.suspended = nil
  end
end

-- Do failures in or below this task reach its spawner? Not if it completed, and so handled them.
local function passes_failures_up(task, state)
  return state and state ~= "completed" and not task.forgotten
end

local function unhandled_in(task, state)
  return passes_failures_up(task, state) and task.failed_below + (state == "failed" and 1 or 0) or 0
end

-- Add `change` to the count of unhandled failures in each spawner above the task, and in its run.
local function pass_up(run, task, change)
  while change ~= 0 and task.spawner do
    task = tasks.spawner_of(task)
    if not task then
      return
    end
    task.failed_below = task.failed_below + change
    change = passes_failures_up(task, task.state) and change or 0
  end
  run.unhandled = run.unhandled + change
end

-- Would the task's failure fail its run?
function states.is_unhandled(task)
  while task and task.spawner and passes_failures_up(task, task.state) do
    task = tasks.spawner_of(task)
  end
  return task and passes_failures_up(task, task.state)
end

-- Update the run's counts. Call this before the task changes to `state`, which is nil for erasure.
function states.count_in_run(task, state)
  local run = runs.of(task)
  if run then
    runs.move(run, task.state, state)
    run.failed_at = state == "failed" and tx.now or run.failed_at
    pass_up(run, task, unhandled_in(task, state) - unhandled_in(task, task.state))
  end
end

-- The spawner has forgotten the step that spawned this subtask, so its failure no longer counts.
function states.mark_forgotten(task)
  local run = runs.of(task)
  if run then
    pass_up(run, task, -unhandled_in(task, task.state))
  end
  task.forgotten = "1"
end

function states.set(task, state)
  counters.move(tasks.sums(task), task.state, state, 1)
  states.count_in_run(task, state)
  if state ~= "pending" then
    states.end_suspension(task)
  end
  task.state = state
end

return states
