-- Remove a worker that has shut down.
--
-- ARGV: worker
-- Reply: "ok"
local events = require("events")
local ns = require("ns")
local workers = require("workers")

local worker_id = ARGV[1]

return ns.write(function()
  if workers.load(worker_id) then
    workers.remove(worker_id)
    events.emit("worker_left", worker_id)
  end
  return "ok"
end)
