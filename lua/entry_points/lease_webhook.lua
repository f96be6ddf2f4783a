-- Take or keep the right to post to one webhook, and record how far delivery has come.
--
-- Arguments: a digest of the webhook's URL, monitor, lease_ms (0 gives the right up), the id of the
--   last event delivered or ""
-- Reply: the id of the last event delivered | nil, if another monitor has the right
local digits = require("storage.digits")
local entry_point = require("entry_point")
local tx = require("storage.transaction")

-- A new webhook hears of the last hour, and an unused one is forgotten after a month.
local CATCH_UP_MS, MEMORY_MS = 3600 * 1000, 30 * 24 * 3600 * 1000

return entry_point.write(function(args)
  local key, monitor, lease_ms, delivered = "webhook:" .. args[1], args[2], args[3], args[4]
  local owner, owned_until, cursor = unpack(tx.read("HMGET", key, "owner", "until", "cursor"))
  if owner and owner ~= monitor and tonumber(owned_until) > tx.now then
    return false
  end
  if owner == monitor and delivered ~= "" then
    cursor = delivered
  end
  -- Events' ids are on Redis's own clock, which tests cannot move.
  cursor = cursor or digits[redis.call("TIME")[1] * 1000 - CATCH_UP_MS] .. "-0"
  local full_key = tx.prefix .. key -- No other key depends on this one, so it is written at once.
  redis.call("HSET", full_key, "owner", monitor, "until", tx.now + lease_ms, "cursor", cursor)
  redis.call("PEXPIRE", full_key, MEMORY_MS)
  return cursor
end)
