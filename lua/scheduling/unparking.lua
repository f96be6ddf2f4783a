-- When a blocker's timer is due, a round offers the parked lanes that can now run.
local blockers = require("scheduling.blockers")
local breakers = require("scheduling.breakers")
local build_holds = require("scheduling.build_holds")
local digits = require("storage.digits")
local idle = require("scheduling.idle")
local lanes = require("scheduling.lanes")
local limits = require("scheduling.limits")
local names = require("storage.names")
local newcomers = require("scheduling.newcomers")
local parking = require("scheduling.parking")
local reservations = require("scheduling.reservations")
local routes = require("scheduling.routes")
local sorted_sets = require("storage.sorted_sets")
local step_grants = require("scheduling.step_grants")
local step_lanes = require("scheduling.step_lanes")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

-- If no worker takes the lanes that are offered as probes within this time, more are offered.
local PROBE_OFFER_MS = 100

local unparking = {}

local function offer(blocker, lane, order)
  sorted_sets.remove("parked:" .. blocker, lane.id)
  local rank = lanes.rerank(lane)
  if rank then
    lanes.move(lane, lanes.OFFERED, parking.is_probe_rank(order) and order or rank)
  end
end

-- Offer the first `count` lanes parked on the blocker. As probes, they keep their order. Returns
-- whether any was a lane of steps.
local function unpark(blocker, count, as_probes, caller)
  local parked, has_steps = sorted_sets.range("parked:" .. blocker, nil, count), false
  for i = 1, #parked, 2 do
    local lane, order = names.lanes[parked[i]], parked[i + 1] + 0
    order = as_probes and parking.PROBE_RANK + order or order
    if lane.of_steps then
      has_steps = true
      step_lanes.wake(lane, math.ceil(2 * count / #parked), as_probes and order, caller)
    else
      offer(blocker, lane, order)
    end
    tx.work_done = tx.work_done + 1
  end
  return has_steps
end

local function review_pause(blocker, handler, room)
  if not routes.is_handler_paused(handler) then
    unpark(blocker, room)
    return tx.now
  end
end

local function review_breaker(blocker, name, room, caller)
  local state, breaker, open_until = breakers.state(name)
  if state == "closed" then
    unpark(blocker, room, false, caller)
    return tx.now
  elseif breaker.recheck_to then -- An earlier opening may have held other handlers.
    local earlier = sorted_sets.members_up_to("parked:" .. blocker, breaker.recheck_to + 0, room)
    breaker.recheck_to = #earlier == room and breaker.recheck_to or nil
    if earlier[1] then
      unpark(blocker, #earlier)
    end
    return tx.now
  elseif state == "probing" and not breaker.probe then
    -- The first lanes in line may have no worker, so each offer has twice as many as the last.
    breaker.offers = math.min(math.max(breaker.offers * 2, 1), tx.SLICE)
    local has_steps = unpark(blocker, math.min(breaker.offers, room), true, caller)
    return tx.now + (has_steps and reservations.GRANT_MS or PROBE_OFFER_MS) -- A replay takes time.
  end
  return open_until and newcomers.review(breaker, open_until)
end

-- Does a worker for the lane have a free slot? `caller` is the calling worker's group, if it does.
local function has_free_worker(lane, caller)
  return caller and build_holds.may_serve(caller, lane.route) or idle.any_for(lane.route)
end

-- About how much of the limit the lane will take before the lane with `next_rank` should go.
local function demand(lane, name, next_rank)
  local highest = next_rank and digits[next_rank - lane.base_rank] or "+inf"
  local count = math.max(tx.read("ZCOUNT", lane.key, "-inf", highest), 1)
  return count * blockers.weight_of(lane, name)
end

-- Offer or move the first lane in line for a limit. `review` lists the lanes to get a grant, and
-- has the room that is `taken` by them. Returns whether the line must wait, and until when.
local function let_first_go(review, lane, order, next_rank)
  local probe_rank, name = parking.is_probe_rank(order) and order, review.name
  local rank = lanes.rerank(lane)
  if not rank then
    return
  elseif not probe_rank and rank > order then
    return lanes.move(lane, review.blocker, rank)
  elseif not lane.of_steps and blockers.of_route(lane.route) then
    return lanes.move(lane, lanes.OFFERED, probe_rank or rank)
  end
  local place, look_at = parking.place_for(lane, probe_rank)
  if place then
    parking.park(lane, place, look_at, probe_rank or rank)
    if place ~= review.blocker and lanes.kind_of(place) == "limit" then
      parking.reserve(lane, place, name)
    elseif next_rank then -- A lighter lane behind it might fit.
      look_at = math.min(look_at or math.huge, blockers.look_again_at(lane))
    end
    return place == review.blocker, look_at
  end
  local taken = review[1] and review.taken + step_grants.kept(name)
  if taken and limits.reached(name, blockers.weight_of(lane, name), taken) then
    return true, tx.now + reservations.GRANT_MS
  elseif lane.of_steps then
    return step_lanes.wake(lane, 1, probe_rank, review.caller)
  end
  lanes.move(lane, lanes.OFFERED, probe_rank or rank)
  if has_free_worker(lane, review.caller) then
    review[#review + 1], review.taken = lane, review.taken + demand(lane, name, next_rank)
  end
end

local function grant_room(unparked)
  for _, lane in ipairs(unparked) do
    for _, need in ipairs(lane.needs) do
      if limits.is_shared(need) then
        reservations.grant(need, lane)
      end
    end
  end
end

local function review_limit(blocker, name, room, caller)
  local review = { blocker = blocker, name = name, caller = caller, taken = 0 }
  local must_wait, look_at = parking.is_full(name)
  for _ = 1, room do
    local line = sorted_sets.range("parked:" .. blocker, nil, 2)
    if must_wait or not line[1] then
      break
    end
    must_wait, look_at = let_first_go(review, names.lanes[line[1]], line[2] + 0, line[4])
    tx.work_done = tx.work_done + 1
  end
  grant_room(review)
  return not must_wait and tx.now or look_at
end

local REVIEWS = {
  breaker = review_breaker,
  limit = review_limit,
  budget = step_lanes.review_budget,
  paused = review_pause,
}

-- Review up to a slice of the blockers that are due. `caller` is as for `has_free_worker`.
function unparking.review_due(caller)
  local limit = tx.work_done + tx.SLICE
  for _, blocker in ipairs(timers.due()) do
    if tx.work_done >= limit then
      return
    end
    local kind, name = string.match(blocker, "^(%a+) (.*)$")
    timers.set(blocker, REVIEWS[kind](blocker, name, math.ceil(limit - tx.work_done), caller))
    tx.work_done = tx.work_done + 1
  end
end

return unparking
