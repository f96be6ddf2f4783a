-- Remove a worker that has shut down.
--
-- Arguments: worker
-- Reply: "ok"
local entry_point = require("entry_point")
local format = require("storage.format")
local remove_worker = require("transitions.remove_worker")
local settle = require("transitions.settle")
local strings = require("storage.strings")
local workers = require("storage.workers")

-- `left:<id>` lasts this long. It tells the reaper that the worker had ended all its attempts, in
-- case a failover brings one of its claims back.
local REMEMBER_MS = 3600 * 1000

return entry_point.write(function(args)
  if workers.load(args[1]) then
    remove_worker(args[1], "worker_left")
    strings.set_expiring("left", args[1], "1", REMEMBER_MS)
    if not format.newer() then
      settle.now()
    end
  end
  return "ok"
end, "newer closed")
