-- Read events, oldest first.
--
-- ARGV: the id after which to begin, or "" for the newest; count
-- Reply: {id, fields}...
local ns = require("ns")

local after, count = ARGV[1], ARGV[2]

return ns.read(function()
  if after ~= "" then
    return redis.call("XRANGE", ns.key("events"), "(" .. after, "+", "COUNT", count)
  end
  local newest, events = redis.call("XREVRANGE", ns.key("events"), "+", "-", "COUNT", count), {}
  for i, event in ipairs(newest) do
    events[#newest + 1 - i] = event
  end
  return events
end)
