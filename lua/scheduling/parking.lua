-- A lane that a breaker, a limit or its handler's pause blocks is parked in `parked:<blocker>`,
-- where claims do not see it. unparking.lua offers it again.
local blockers = require("scheduling.blockers")
local flags = require("storage.flags")
local hashes = require("storage.hashes")
local lanes = require("scheduling.lanes")
local limits = require("scheduling.limits")
local names = require("storage.names")
local reservations = require("scheduling.reservations")
local routes = require("scheduling.routes")
local sorted_sets = require("storage.sorted_sets")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

-- A lane that is offered as a probe ranks at this plus its order in line: ahead of every priority.
local PROBE_RANK = -102 * names.RANK_SPAN

local parking = { PROBE_RANK = PROBE_RANK }

function parking.is_probe_rank(rank)
  return rank < PROBE_RANK + names.RANK_SPAN
end

-- Returns the blocker on which a lane must be parked, and when to check it again. If the lane can
-- run: nil, nil, and whether its next task would be a probe.
--
-- Only a lane that was offered as a probe, and so has a `probe_rank`, may probe. Any other is
-- parked at the back of the breaker's line.
function parking.place_for(lane, probe_rank)
  if tx.rare_flags and not lane.of_steps and routes.is_handler_paused(lane.handler) then
    return "paused " .. lane.handler
  elseif not lane.has_needs then
    return
  end
  local blocker, wants_probe = blockers.first_of_needs(lane, probe_rank or nil)
  if wants_probe and not probe_rank then
    return "breaker " .. wants_probe, tx.now
  elseif blocker then
    return (blocker.kind == "breaker" and "breaker " or "limit ") .. blocker.subject,
      blocker.look_at or blocker.ends_at
  end
  return nil, nil, wants_probe ~= nil
end

-- If the lane is first in line at `place`, reserve its weight of another limit, `name`. Otherwise
-- the two limits might never have room at the same time.
function parking.reserve(lane, place, name)
  local first, rank = sorted_sets.first("parked:" .. place)
  if first == lane.id and limits.is_shared(name) and not blockers.reserver(name, rank) then
    reservations.reserve(name, lane)
  end
end

-- Lanes wait for a limit in order of rank, and for a breaker in order of arrival. A lane that was
-- offered as a probe keeps its order, even at a limit, or others would take every free slot.
function parking.park(lane, place, look_at, rank)
  if lanes.kind_of(place) ~= "limit" then
    lanes.move(lane, place, parking.is_probe_rank(rank) and rank - PROBE_RANK or tx.ticket())
    return timers.set(place, look_at)
  end
  lanes.move(lane, place, rank)
  timers.bring_forward(place, look_at or math.huge)
  for _, need in ipairs(lane.needs[2] and lane.needs or {}) do
    if limits.reached(need, 1, 0) then -- Reserve only full limits. The others may have no rivals.
      parking.reserve(lane, place, need)
    end
  end
end

-- Returns whether a limit is too full for any lane in line, and until when if that is known.
function parking.is_full(name)
  local first = flags.has_rare(flags.STEP_LANES) and sorted_sets.first("parked:limit " .. name)
  local has_slot = first and blockers.is_held_for(names.lanes[first], "slot", name)
  return limits.reached(name, 1, 0, has_slot)
end

-- A task of the lane has started. Give up the room kept for the lane, and let the next lanes go.
function parking.end_reservations(lane)
  for _, need in ipairs(lane.needs) do
    if limits.is_shared(need) and reservations.give_up(need, lane) then
      local limit, free_at = parking.is_full(need)
      timers.set("limit " .. need, not limit and tx.now or free_at)
    end
  end
end

function parking.place_new(lane)
  local rank, place, look_at = lanes.rerank(lane), parking.place_for(lane, false)
  if place then
    parking.park(lane, place, look_at, rank)
  else
    lanes.move(lane, lanes.OFFERED, rank)
  end
end

-- Have every lane that is parked on a limit checked again, as a new declaration may have raised it.
function parking.schedule_recheck()
  hashes.set("meta", "limits_cursor", "0")
end

-- Do a slice of that recheck. Returns whether more is left.
function parking.recheck_limits()
  local cursor = hashes.get("meta", "limits_cursor")
  if not cursor then
    return false
  end
  local places, next_cursor = hashes.scan("lanes", cursor)
  for _, place in pairs(places) do
    if lanes.kind_of(place) == "limit" or lanes.kind_of(place) == "budget" then
      timers.set(place, tx.now)
    end
  end
  hashes.set("meta", "limits_cursor", next_cursor)
  return next_cursor ~= nil
end

return parking
