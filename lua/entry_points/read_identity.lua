-- Read what tells a task, a run or a sequence from a later one with its id, and what a task belongs
-- to.
--
-- Arguments: "task", "run" or "sequence"; id
-- Reply, which is empty if there is no such task or run:
--   now
--   for a task or a run: enqueued_at, unless it has been dropped (see storage/dropped.lua)
--   for a task: state, run, and perhaps sequence
--   for a sequence: stamp, if it has tokens
local dropped = require("storage.dropped")
local entry_point = require("entry_point")
local runs = require("storage.runs")
local staleness = require("transitions.staleness")
local tasks = require("storage.tasks")
local text = require("storage.text")
local token_stamps = require("storage.token_stamps")
local turns = require("storage.turns")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local kind, id = unpack(args)
  if kind == "sequence" then
    return text.named({ now = tx.now, stamp = token_stamps.get(id) })
  end
  local run = kind == "run" and runs.find(id)
  if run then
    return { "now", tx.now, "enqueued_at", staleness.began_at(run) }
  end
  local task = tasks.find(id)
  if not task and dropped.has(id) then
    return { "now", tx.now, "state", "completed", "run", id }
  elseif not task or kind == "run" and task.run then
    return {}
  end
  return text.named({
    now = tx.now,
    enqueued_at = task.enqueued_at,
    state = task.state,
    run = task.run or id,
    sequence = not turns.were_deleted(task) and task.sequence,
  })
end)
