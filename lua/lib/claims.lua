-- Choosing tasks for a worker: queues take turns; within one, the lane with the lowest rank goes.
local attempts = require("attempts")
local blockers = require("blockers")
local lanes = require("lanes")
local lost = require("lost")
local ns = require("ns")
local tasks = require("tasks")
local text = require("text")

-- How far back from its newest task a lane is searched for one that has never started.
local PROBE_SEARCH = 500
local PAYLOAD = ns.key("payload", "")

local claims = {}

-- What a worker needs to run the attempt. `exchange.lua` lists the fields.
function claims.describe(task)
  local vouch_at = attempts.vouch(task)
  return {
    task.id,
    task.lane,
    redis.call("GET", PAYLOAD .. task.id) or "",
    task.attempt,
    task.failures,
    task.timeout_ms,
    task.stall_timeout_ms or 0,
    vouch_at and vouch_at - ns.now or 0,
    task.alone and 1 or 0,
    (task.has_history or task.has_notes or task.has_parents) and 1 or 0,
  }
end

local function begin(id, lane, claim)
  local task = tasks.load(id)
  if not task then
    lost.clear(id, lane, "ready")
  elseif task.state == "ready" and task.lane == lane.id then
    attempts.open(task, lane, claim)
    local row = claims.describe(task)
    claim.rows[#claim.rows + 1], claim.bytes = row, claim.bytes + #row[3]
  end
end

-- A task that has never started cannot be what tripped the breaker.
local function choose_probe(lane)
  for _, id in ipairs(redis.call("ZREVRANGE", lane.key, 0, PROBE_SEARCH - 1)) do
    ns.effort = ns.effort + 0.125
    if redis.call("HEXISTS", ns.key("task", id), "attempt") == 0 then
      return { id }
    end
  end
  return redis.call("ZRANGE", lane.key, 0, 0)
end

-- Take up to `count` tasks that rank ahead of `rival`, then rank or park the lane anew.
local function take_from(lane, rank, rival, count, claim)
  local as_probe = lanes.is_probe_rank(rank)
  local turn = as_probe and rank - lanes.PROBE_RANK or nil
  local blocker, look_at, probes = blockers.find(lane, as_probe)
  local ids, taken = {}, 0
  if probes then
    ids, turn = choose_probe(lane), nil
  elseif not blocker and not as_probe then
    local last = rival and rival - lane.base_rank or "+inf"
    ids = redis.call("ZRANGEBYSCORE", lane.key, "-inf", last, "LIMIT", 0, count)
  end
  while taken < #ids and not blocker and claim.bytes < ns.STEP_BYTES do
    taken = taken + 1
    begin(ids[taken], lane, claim)
    blocker, look_at = blockers.find(lane, false)
  end
  if taken > 0 then
    redis.call("ZREM", lane.key, unpack(ids, 1, taken))
  end
  local new_rank = lanes.rerank(lane)
  if new_rank and blocker then
    -- A probe that meets a limit keeps its rank, or other lanes would take every freed slot.
    blockers.park(lane, blocker, look_at, turn and rank or new_rank, turn)
  end
end

local function peek(route)
  local top = redis.call("ZRANGE", route.key, "0", "1", "WITHSCORES")
  route.lane, route.rank, route.next_rank = top[1], tonumber(top[2]), tonumber(top[4])
  return route
end

local function routes_of(queue, handlers)
  local routes = {}
  for _, name in ipairs(redis.call("SMEMBERS", ns.key("routes", queue))) do
    if text.has_word(handlers, name) then
      routes[#routes + 1] = peek({ key = lanes.route_key(queue, name) })
    end
  end
  if #routes > 0 and redis.call("SISMEMBER", ns.key("paused"), queue) == 0 then
    return routes
  end
end

-- The route with the best lane, and the rank of the best lane after that one.
local function best_route(routes)
  local best, rival
  for _, route in ipairs(routes) do
    if route.rank and (not best or route.rank < best.rank) then
      rival = best and math.min(best.rank, route.next_rank or best.rank) or route.next_rank
      best = route
    elseif route.rank then
      rival = math.min(rival or route.rank, route.rank)
    end
  end
  return best, rival
end

local function has_room(claim)
  return #claim.rows < claim.count and claim.bytes < ns.STEP_BYTES and ns.effort < claim.limit
end

-- Take a queue's share. Returns whether it may have more.
local function take_share(routes, share, claim)
  local goal = math.min(#claim.rows + share, claim.count)
  while #claim.rows < goal and has_room(claim) do
    local route, rival = best_route(routes)
    if not route then
      return false
    end
    take_from(lanes.parse(route.lane), route.rank, rival, goal - #claim.rows, claim)
    peek(route)
    ns.effort = ns.effort + 1
  end
  return true
end

-- Claim up to `count` tasks. Returns their rows, and whether more may be claimable at once.
function claims.take(worker, token, count)
  blockers.review_due()
  local names, open = text.words(worker.queues), {}
  for i = 1, #names do
    local position = (worker.last_queue + i - 1) % #names + 1
    local routes = routes_of(names[position], worker.handlers)
    open[#open + 1] = routes and { position = position, routes = routes }
  end
  if #open == 0 then
    return {}, false
  end
  local claim = {
    token = token,
    ticket = ns.ticket(),
    lease_ms = worker.lease_ms,
    count = count,
    limit = ns.effort + ns.STEP,
    rows = {},
    bytes = 0,
  }
  local share = math.ceil(count / #open)
  while #open > 0 and has_room(claim) do
    local queue = table.remove(open, 1)
    worker.last_queue = queue.position
    open[#open + 1] = take_share(queue.routes, share, claim) and queue or nil
  end
  return claim.rows, #open > 0
end

return claims
