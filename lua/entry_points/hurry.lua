-- Do a slice of one task's backlog work now, for a client that waits for it: the creation of its
-- follow-ups, or its erasure.
--
-- Arguments: id
-- Reply: "ok"
local backlog = require("scheduling.backlog")
local creating = require("storage.creating")
local entry_point = require("entry_point")
local erase = require("transitions.erase")
local propagate = require("transitions.propagate")
local run_retention = require("transitions.run_retention")
local runs = require("storage.runs")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

return entry_point.write(function(args)
  local id = args[1]
  local task = tasks.load(id)
  if task and run_retention.is_expiring(task) then
    run_retention.advance_apart(runs.of(task), tx.SLICE)
    propagate.stored(run_retention.BACKLOG)
    return "ok"
  end
  local ahead = creating.awaited_by(id)
  if not ahead then
    erase.resume(id)
  end
  backlog.add(ahead or id)
  propagate.recent(backlog.FLEET, 1)
  return "ok"
end)
