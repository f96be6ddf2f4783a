-- What keeps a lane from yielding a task, and when to offer it again.
local breakers = require("breakers")
local indexes = require("indexes")
local lanes = require("lanes")
local limits = require("limits")
local ns = require("ns")

local TIMERS = ns.key("timers")
-- A freed slot is soon taken again, so offering every parked lane would be wasted work.
local LANES_PER_SLOT = 8
-- How long a lane offered as the probe has before the lanes behind it are offered too.
local PROBE_TURN_MS = 100

local blockers = {}

-- What blocks the lane, and when to look at that again; and if nothing does, whether its next task
-- would be a probe.
function blockers.find(lane, offered_as_probe)
  if #lane.needs == 0 then
    return
  end
  local probe = false
  for _, need in ipairs(lane.needs) do
    local state, breaker, open_until = breakers.state(need)
    if state == "open" then
      return "breaker " .. need, open_until
    elseif state == "probing" then
      if breaker.probe then
        return "breaker " .. need, nil
      elseif not offered_as_probe then
        return "breaker " .. need, ns.now -- It waits for its turn.
      end
      probe = true
    end
  end
  for _, need in ipairs(lane.needs) do
    local limit, free_at = limits.reached(need)
    if limit then
      return "limit " .. need, free_at
    end
  end
  return nil, nil, probe
end

-- Lanes wait for a limit by rank, and for a breaker in turn.
function blockers.park(lane, blocker, look_at, rank, turn)
  local on_limit = string.find(blocker, "^limit")
  lanes.park(lane, blocker, on_limit and rank or turn or ns.ticket())
  lanes.set_timer(blocker, look_at)
end

-- Offer lanes that the blocker now lets go. Returns when to look again.
local function review(blocker, room)
  local kind, name = string.match(blocker, "^(%a+) (.*)$")
  if kind == "limit" then
    local limit, free_at = limits.reached(name)
    if limit then
      return free_at
    end
    lanes.unpark(blocker, LANES_PER_SLOT)
    return ns.now
  end
  local state, breaker, open_until = breakers.state(name)
  if state == "closed" then
    lanes.unpark(blocker, room)
    return ns.now
  elseif state == "probing" and not breaker.probe then
    -- Nobody may serve the lane whose turn it is, so each offer is twice the last.
    breaker.offers = math.min(math.max(breaker.offers * 2, 1), ns.STEP)
    lanes.unpark(blocker, math.min(breaker.offers, room), true)
    return ns.now + PROBE_TURN_MS
  end
  return open_until
end

function blockers.review_due()
  local limit = ns.effort + ns.STEP
  local due = redis.call("ZRANGEBYSCORE", TIMERS, "-inf", ns.now, "LIMIT", 0, ns.STEP)
  for _, blocker in ipairs(due) do
    if ns.effort >= limit then
      break
    end
    lanes.set_timer(blocker, review(blocker, limit - ns.effort))
    ns.effort = ns.effort + 1
  end
end

-- After a declaration has changed, any limit may have been raised.
function blockers.doubt_limits()
  redis.call("HSET", ns.META, "limits_cursor", "0")
end

-- Have claims look again at a step's worth of doubted limits. Returns whether more are left.
function blockers.recheck_limits()
  local cursor = redis.call("HGET", ns.META, "limits_cursor")
  if not cursor then
    return false
  end
  local page = redis.call("HSCAN", ns.key("lanes"), cursor, "COUNT", ns.STEP)
  for i = 2, #page[2], 2 do
    if string.find(page[2][i], "^limit") then
      lanes.set_timer(page[2][i], ns.now)
    end
  end
  if tonumber(page[1]) == 0 then
    redis.call("HDEL", ns.META, "limits_cursor")
    return false
  end
  redis.call("HSET", ns.META, "limits_cursor", page[1])
  return true
end

function blockers.next_due()
  return indexes.earliest(TIMERS)
end

return blockers
