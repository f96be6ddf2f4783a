-- Read the first of the tasks that still depend on a task.
--
-- ARGV: id, count
-- Reply: {how many there are, ids}
local ns = require("ns")

local key, count = ns.key("children", ARGV[1]), tonumber(ARGV[2])

return ns.read(function()
  return { redis.call("ZCARD", key), redis.call("ZRANGE", key, 0, count - 1) }
end)
