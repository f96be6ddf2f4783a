-- Announce, once for all monitors, that a queue has ready work and no live worker for it.
--
-- ARGV: queue and number of tasks, for every queue in that state; 0 if it is too soon to say
-- Reply: "ok"
local events = require("events")
local ns = require("ns")

local KEY = ns.key("unserved")

return ns.write(function()
  local unserved = {}
  for at = 1, #ARGV, 2 do
    unserved[ARGV[at]] = true
    if ARGV[at + 1] ~= "0" and redis.call("SADD", KEY, ARGV[at]) == 1 then
      events.emit("no_worker", ARGV[at], { count = ARGV[at + 1] })
    end
  end
  for _, queue in ipairs(redis.call("SMEMBERS", KEY)) do
    if not unserved[queue] then
      redis.call("SREM", KEY, queue)
    end
  end
  return "ok"
end)
