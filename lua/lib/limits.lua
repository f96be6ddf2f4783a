-- Fleet-wide concurrency and rate limits. Both keys of an idle resource go by themselves.
local lanes = require("lanes")
local ns = require("ns")
local resources = require("resources")

local limits = {}

-- Which limit holds the resource back now ("concurrency" or "rate") and, for a rate, until when.
function limits.reached(name)
  local options = resources.options(name)
  if options.concurrency and redis.call("SCARD", ns.key("slots", name)) >= options.concurrency then
    return "concurrency"
  end
  if options.rate then
    -- A log of starts, newest first: no window of the period ever holds more than the rate.
    local oldest = tonumber(redis.call("LINDEX", ns.key("starts", name), options.rate - 1))
    if oldest and oldest + options.period_ms > ns.now then
      return "rate", oldest + options.period_ms
    end
  end
end

function limits.take(name, id)
  -- Slots are counted even with no limit, so that a new limit sees what already runs.
  redis.call("SADD", ns.key("slots", name), id)
  local options = resources.options(name)
  if options.rate then
    local starts = ns.key("starts", name)
    redis.call("LPUSH", starts, ns.now)
    redis.call("LTRIM", starts, 0, options.rate - 1)
    redis.call("PEXPIRE", starts, options.period_ms)
  end
end

function limits.release(name, id)
  redis.call("SREM", ns.key("slots", name), id)
  if lanes.any_parked("limit " .. name) then
    lanes.set_timer("limit " .. name, ns.now)
  end
end

return limits
