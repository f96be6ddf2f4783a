-- Read a page of an index or a lane.
--
-- ARGV: "index" or "lane", its name, "1" for newest first, count; then the score and member after
--   which to begin, unless this is the first page
-- Reply: member, score, member, score...
local ns = require("ns")

local key, reverse, count = ns.key(ARGV[1], ARGV[2]), ARGV[3] == "1", tonumber(ARGV[4])
local score, member = ARGV[5], ARGV[6]

local function serial(entry)
  return tonumber(string.sub(entry, 1, 12), 16)
end

-- The ranks on either side of the cursor, whose own entry may have gone. Entries that tie on their
-- score are in order of serial; a lane has no ties.
local function around_cursor()
  local low, high =
    redis.call("ZCOUNT", key, "-inf", "(" .. score), redis.call("ZCOUNT", key, "-inf", score)
  if ARGV[1] == "lane" then
    return low - 1, high
  end
  while low < high do
    local middle = math.floor((low + high) / 2)
    if serial(redis.call("ZRANGE", key, middle, middle)[1]) < serial(member) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low - 1, redis.call("ZRANGE", key, low, low)[1] == member and low + 1 or low
end

return ns.read(function()
  local first = 0
  if score then
    local before, after = around_cursor()
    first = reverse and redis.call("ZCARD", key) - 1 - before or after
  end
  return redis.call(
    reverse and "ZREVRANGE" or "ZRANGE",
    key,
    first,
    first + count - 1,
    "WITHSCORES"
  )
end)
