-- Read one of the namespace's small hashes: "counts", "handlers", "resources" or "schedules".
--
-- ARGV: its name; then the fields wanted, or none for all
-- Reply: {now, field and value of all | the value of each field wanted}
local ns = require("ns")

local key = ns.key(ARGV[1])

return ns.read(function()
  return {
    ns.now,
    ARGV[2] and redis.call("HMGET", key, unpack(ARGV, 2)) or redis.call("HGETALL", key),
  }
end)
