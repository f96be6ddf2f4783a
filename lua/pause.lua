-- Pause or resume a queue. Running attempts go on.
--
-- ARGV: queue, "1" to pause or "0" to resume
-- Reply: 1 if that changed anything, else 0
local events = require("events")
local ns = require("ns")

local queue, pause = ARGV[1], ARGV[2] == "1"

return ns.write(function()
  local changed = redis.call(pause and "SADD" or "SREM", ns.key("paused"), queue)
  if changed == 1 then
    events.emit(pause and "queue_paused" or "queue_resumed", queue)
    ns.hint("workers", "ready " .. queue)
  end
  return changed
end)
