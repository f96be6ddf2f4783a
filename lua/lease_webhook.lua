-- Take or keep the right to post to one webhook, and record how far delivery has come.
--
-- ARGV: a digest of the webhook's URL, monitor, lease_ms (0 gives the right up), the id of the last
--   event delivered or ""
-- Reply: the id of the last event delivered | nil, if another monitor has the right
local ns = require("ns")
local text = require("text")

-- A new webhook hears of the last hour, and an unused one is forgotten after a month.
local CATCH_UP_MS, MEMORY_MS = 3600 * 1000, 30 * 24 * 3600 * 1000

local key, monitor, lease_ms, delivered = ns.key("webhook", ARGV[1]), ARGV[2], ARGV[3], ARGV[4]

return ns.write(function()
  local owner, owned_until, cursor = unpack(redis.call("HMGET", key, "owner", "until", "cursor"))
  if owner and owner ~= monitor and tonumber(owned_until) > ns.now then
    return false
  end
  if owner == monitor and delivered ~= "" then
    cursor = delivered
  end
  cursor = cursor or text.int(redis.call("TIME")[1] * 1000 - CATCH_UP_MS) .. "-0"
  redis.call("HSET", key, "owner", monitor, "until", ns.now + lease_ms, "cursor", cursor)
  redis.call("PEXPIRE", key, MEMORY_MS)
  return cursor
end)
