-- Read a run, at the same cost for any size.
--
-- Arguments: id
-- Reply: state, counts, spent, and perhaps budget, trimmed and left_failed (see storage/runs.lua).
--   Or member_of, the run that has the task with that id.
--   It is empty if there is neither a run nor a task.
local entry_point = require("entry_point")
local run_actions = require("transitions.run_actions")
local runs = require("storage.runs")
local tasks = require("storage.tasks")
local text = require("storage.text")

local function describe_run(run)
  local counts = {}
  for _, state in ipairs(runs.STATES) do
    counts[state] = run[state]
  end
  return run_actions.state_of(run), counts
end

local function describe_lone_task(task)
  return tasks.FINISHED[task.state] and task.state or "running", { [task.state] = 1 }
end

return entry_point.read(function(args)
  local run = runs.find(args[1])
  local record = run or tasks.find(args[1])
  if not record or record.run then
    return text.named({ member_of = record and record.run })
  end
  local state, counts = (run and describe_run or describe_lone_task)(record)
  local first = tasks.find(args[1])
  return text.named({
    state = state,
    counts = text.named(counts),
    spent = record.spent,
    trimmed = record.trimmed or run and runs.is_all_up_to(run, run.trimmed_to),
    left_failed = record.left_failed,
    budget = record.budget or first and first.run == args[1] and first.budget,
  })
end)
