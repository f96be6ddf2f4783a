-- Read a page of the lanes.
--
-- ARGV: cursor, "0" at first
-- Reply: {next cursor or "0", {lane, size, when its first task became ready, what holds it}...}
--   What holds it is "paused", "breaker", "no_worker", "limit" or "".
local breakers = require("breakers")
local lanes = require("lanes")
local limits = require("limits")
local ns = require("ns")
local tasks = require("tasks")
local text = require("text")
local workers = require("workers")

local cursor = ARGV[1]

local is_paused = text.memo(function(queue)
  return redis.call("SISMEMBER", ns.key("paused"), queue) == 1
end)

local is_served = text.memo(function(route)
  return workers.serve(unpack(text.words(route)))
end)

local function hold(lane)
  if is_paused(lane.queue) then
    return "paused"
  elseif not is_served(lane.queue .. " " .. lane.name) then
    return "no_worker"
  end
  local limited = false
  for _, need in ipairs(lane.needs) do
    if breakers.state(need) ~= "closed" then
      return "breaker"
    end
    limited = limited or limits.reached(need)
  end
  return limited and "limit" or ""
end

return ns.read(function()
  local page, rows = redis.call("HSCAN", ns.key("lanes"), cursor, "COUNT", ns.STEP), {}
  for i = 1, #page[2], 2 do
    local lane = lanes.parse(page[2][i])
    local first = tasks.load(redis.call("ZRANGE", lane.key, 0, 0)[1] or "")
    local since = first and (first.ready_at or first.enqueued_at) or ns.now
    rows[#rows + 1] = { lane.id, redis.call("ZCARD", lane.key), since, hold(lane) }
  end
  return { page[1], rows }
end)
