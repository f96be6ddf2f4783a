-- Read what tells a task or a run from a later one with the same id, and what a task belongs to.
--
-- Arguments: "task" or "run"; id
-- Reply, which is empty if there is no such task or run:
--   now, enqueued_at
--   for a task: state, run, and perhaps sequence
local entry_point = require("entry_point")
local runs = require("storage.runs")
local staleness = require("transitions.staleness")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local kind, id = unpack(args)
  local run = kind == "run" and runs.find(id)
  if run then
    return { "now", tx.now, "enqueued_at", staleness.began_at(run) }
  end
  local task = tasks.find(id)
  if not task or kind == "run" and task.run then
    return {}
  end
  return text.named({
    now = tx.now,
    enqueued_at = task.enqueued_at,
    state = task.state,
    run = task.run or id,
    sequence = task.sequence,
  })
end)
