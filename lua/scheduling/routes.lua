-- Where workers find the lanes that are on offer. A lower rank goes first.
--
--   route:<queue> <handler>    its lanes, by rank
--   ranking:<queue>            its handlers, by the rank of their best lanes
--   busy                       the queues that have a ranking and are not paused
local flags = require("storage.flags")
local idle = require("scheduling.idle")
local names = require("storage.names")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local routes = {}

function routes.is_paused(queue)
  return sets.contains("paused", queue)
end

-- The lanes of a paused handler are parked as claims meet them (see parking.lua).
function routes.is_handler_paused(handler)
  return flags.has_rare(flags.PAUSED_HANDLERS) and sets.contains("paused_handlers", handler)
end

function routes.set_handler_paused(handler, is_paused)
  local change = is_paused and sets.add or sets.remove
  change("paused_handlers", handler)
  flags.set_rare(flags.PAUSED_HANDLERS, sets.count("paused_handlers") > 0)
end

-- Rank a route by its best lane. Returns that rank, or nil if it has no lanes.
function routes.rerank(route)
  local ranking, lane, rank = "ranking:" .. route.queue, sorted_sets.first(route.key)
  if lane then
    sorted_sets.add(ranking, route.handler, rank)
    return rank
  end
  sorted_sets.remove(ranking, route.handler)
  if not sorted_sets.first(ranking) then
    sets.remove("busy", route.queue)
  end
end

-- Like `rerank`, for a caller that already knows the rank of the route's best lane.
function routes.set_rank(route, rank)
  sorted_sets.add("ranking:" .. route.queue, route.handler, rank)
  return rank
end

-- Raise a lane's rank within its route. The route's own rank stays, since a stored rank may be too
-- low. If the lane's rank has fallen instead, the caller must also `rerank` the route.
function routes.raise(lane, rank)
  sorted_sets.add(lane.route.key, lane.id, rank)
end

function routes.offer(lane, rank)
  sorted_sets.add(lane.route.key, lane.id, rank)
  routes.rerank(lane.route)
  if not routes.is_paused(lane.queue) then
    sets.add("busy", lane.queue)
  end
end

function routes.withdraw(lane)
  sorted_sets.remove(lane.route.key, lane.id)
  routes.rerank(lane.route)
end

function routes.pause(queue)
  sets.add("paused", queue)
  sets.remove("busy", queue)
end

function routes.resume(queue)
  sets.remove("paused", queue)
  for _, handler in ipairs(sorted_sets.members_up_to("ranking:" .. queue, math.huge, tx.SLICE)) do
    sets.add("busy", queue)
    idle.offer(names.routes[queue .. " " .. handler], 0)
  end
end

return routes
