-- Ready tasks wait in lanes, one per "<queue> <priority> <handler> <need>...". All tasks in a lane
-- can run under the same conditions, so a claim's cost follows lanes and not tasks.
--
-- A lane is either offered on its route (queue and handler), ranked by priority and the ticket of
-- its first task, or parked on a blocker: "breaker <resource>" or "limit <resource>".
local ns = require("ns")
local text = require("text")

local LANES, TIMERS = ns.key("lanes"), ns.key("timers")
-- Tickets per priority in a rank. 202 spans stay within a double's exact range.
local SPAN = 4e13

local lanes = {
  -- A lane offered as a breaker's probe ranks at this plus its turn: ahead of every priority.
  PROBE_RANK = -102 * SPAN,
}
local listed = {}

lanes.parse = text.memo(function(id)
  local words = text.words(id)
  return {
    id = id,
    key = ns.key("lane", id),
    queue = words[1],
    base_rank = -tonumber(words[2]) * SPAN,
    name = words[3],
    needs = { unpack(words, 4) },
  }
end)

function lanes.route_key(queue, name)
  return ns.key("route", queue .. " " .. name)
end

function lanes.is_probe_rank(rank)
  return rank < lanes.PROBE_RANK + SPAN
end

-- The lane's rank by its first task, or nil when it is empty.
function lanes.rank(lane)
  local first = redis.call("ZRANGE", lane.key, "0", "0", "WITHSCORES")
  return first[2] and lane.base_rank + tonumber(first[2])
end

local function offer(lane, rank)
  redis.call("ZADD", lanes.route_key(lane.queue, lane.name), rank, lane.id)
  redis.call("SADD", ns.key("routes", lane.queue), lane.name)
  ns.hint("workers", "ready " .. lane.queue)
end

local function withdraw(lane)
  local route = lanes.route_key(lane.queue, lane.name)
  redis.call("ZREM", route, lane.id)
  if redis.call("EXISTS", route) == 0 then
    redis.call("SREM", ns.key("routes", lane.queue), lane.name)
  end
end

local function forget(lane)
  local blocker = redis.call("HGET", LANES, lane.id)
  if blocker and blocker ~= "" then
    redis.call("ZREM", ns.key("parked", blocker), lane.id)
    if not lanes.any_parked(blocker) then
      redis.call("ZREM", TIMERS, blocker)
    end
  else
    withdraw(lane)
  end
  redis.call("HDEL", LANES, lane.id)
  listed[lane.id] = nil
end

function lanes.push(lane, id, ticket)
  redis.call("ZADD", lane.key, text.int(ticket), id)
  if not listed[lane.id] and redis.call("HSETNX", LANES, lane.id, "") == 1 then
    offer(lane, lane.base_rank + ticket)
  end
  listed[lane.id] = true
end

function lanes.remove(lane, id)
  redis.call("ZREM", lane.key, id)
  if redis.call("EXISTS", lane.key) == 0 then
    forget(lane)
  end
end

-- Bring an offered lane's rank up to date. Returns the rank, or nil if the lane is gone.
function lanes.rerank(lane)
  local rank = lanes.rank(lane)
  if rank then
    redis.call("ZADD", lanes.route_key(lane.queue, lane.name), rank, lane.id)
  else
    forget(lane)
  end
  return rank
end

function lanes.any_parked(blocker)
  return redis.call("EXISTS", ns.key("parked", blocker)) == 1
end

-- Have a claim look at the blocker again at `at`; with no time, only when something changes.
function lanes.set_timer(blocker, at)
  if at and lanes.any_parked(blocker) then
    if redis.call("ZADD", TIMERS, "CH", at, blocker) == 1 then
      ns.hint("workers", "timer")
    end
  else
    redis.call("ZREM", TIMERS, blocker)
  end
end

function lanes.park(lane, blocker, order)
  withdraw(lane)
  redis.call("ZADD", ns.key("parked", blocker), order, lane.id)
  redis.call("HSET", LANES, lane.id, blocker)
end

-- Offer the first `count` lanes parked on the blocker again; as probes, they keep their order.
function lanes.unpark(blocker, count, as_probes)
  local parked = redis.call("ZPOPMIN", ns.key("parked", blocker), count)
  for i = 1, #parked, 2 do
    local lane = lanes.parse(parked[i])
    local rank = lanes.rank(lane)
    ns.effort = ns.effort + 1
    if rank then
      redis.call("HSET", LANES, lane.id, "")
      local order = tonumber(parked[i + 1]) + (as_probes and lanes.PROBE_RANK or 0)
      offer(lane, lanes.is_probe_rank(order) and order or rank)
    else
      forget(lane)
    end
  end
end

-- The id of the lane that is like `lane`, but also needs `resource`.
function lanes.with_need(lane, resource)
  for _, need in ipairs(lane.needs) do
    if need == resource then
      return lane.id
    end
  end
  return lane.id .. " " .. resource
end

return lanes
