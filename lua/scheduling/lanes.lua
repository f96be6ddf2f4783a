-- Ready tasks wait in lanes, in order of ticket. All tasks in a lane can run under the same
-- conditions, so a claim's cost depends on the number of lanes, and not of tasks.
--
-- A lane's place is either on offer (see routes.lua) or parked on a blocker (see parking.lua).
-- These keys summarise the lanes, so that readers need not visit each:
--
--   lanes             each lane's place: "" or the blocker
--   lane_names        the lanes, in order of name
--   oldest:<queue>    the queue's lanes, by the ticket of each one's first task, or a lower ticket
--   waiting           how many tasks are in "<route> offered", "<route> breaker", "<route> limit"
--   step_counts       how many steps are in "<queue> breaker", "<queue> limit", "<queue> budget"
--
-- A lane of steps (see step_lanes.lua) is only in the first and the last of those.
local hashes = require("storage.hashes")
local idle = require("scheduling.idle")
local names = require("storage.names")
local routes = require("scheduling.routes")
local sorted_sets = require("storage.sorted_sets")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

local OFFERED = ""

local lanes = { OFFERED = OFFERED }

-- "offered", or the first word of a blocker, such as "breaker" or "limit".
function lanes.kind_of(place)
  return place == OFFERED and "offered" or string.match(place, "^%a+")
end

local function count_waiting(lane, place, amount)
  if place and lane.of_steps then
    hashes.send_count(tx.prefix .. "step_counts", lane.queue .. " " .. lanes.kind_of(place), amount)
  elseif place then
    local field = lane.route.id .. " " .. lanes.kind_of(place)
    hashes.send_count(tx.prefix .. "waiting", field, amount)
  end
end

local function write_move(lane, change)
  local stored_size = change.stored_place and tx.read("ZCARD", lane.key) or 0
  count_waiting(lane, change.stored_place, -stored_size)
  count_waiting(lane, change.place, stored_size + change.growth)
  hashes.set("lanes", lane.id, change.place)
  sorted_sets.add("lane_names", lane.id, change.place and not lane.of_steps and 0 or false)
end

-- For each lane that this call has touched: its `stored_place`, its new `place`, and its `growth`
-- in tasks. A lane that does not exist has no place.
local get_changes = tx.table(function(changes)
  for id, change in next, changes do
    local lane, place, growth = names.lanes[id], change.place, change.growth
    local moved = place ~= change.stored_place
    if moved then
      write_move(lane, change)
    else
      count_waiting(lane, place, growth)
    end
    local has_news = place == OFFERED and (moved or growth > 0)
    if has_news and tx.any_idle and not routes.is_paused(lane.queue) then
      idle.offer(lane.route, math.max(growth, 0))
    end
  end
end)

local function change_to(lane, known_place)
  local changes = get_changes()
  local change = changes[lane.id]
  if not change then
    local place = known_place or hashes.get("lanes", lane.id)
    change = { stored_place = place, place = place, growth = 0 }
    changes[lane.id] = change
  end
  return change
end

-- Nil if the lane does not exist.
function lanes.place_of(lane)
  return change_to(lane).place
end

function lanes.size(lane)
  local change = change_to(lane)
  change.stored_size = change.stored_size or tx.read("ZCARD", lane.key)
  return change.stored_size + change.growth
end

function lanes.rank_of(lane)
  return lane.base_rank + select(2, sorted_sets.first(lane.key))
end

-- Add a task. Returns the lane's place, or nil if the lane is new and the caller must place it.
function lanes.push(lane, id, ticket)
  local change = change_to(lane)
  sorted_sets.add(lane.key, id, ticket)
  change.growth = change.growth + 1
  return change.place
end

-- Remove a task. The caller must then `rerank` the lane, unless it knows that tasks are left.
function lanes.remove(lane, id)
  local change = change_to(lane)
  sorted_sets.remove(lane.key, id)
  change.growth = change.growth - 1
end

-- Like `remove`, for the first `count` of `ids`, which are the first tasks of a lane on offer.
function lanes.remove_first(lane, ids, count)
  local change = change_to(lane, OFFERED)
  sorted_sets.remove_first(lane.key, ids, count)
  change.growth = change.growth - count
end

-- For the migration from format 1: add an existing lane to the summaries, as if it were new.
function lanes.adopt(lane, place)
  get_changes()[lane.id] = { place = place, growth = tx.read("ZCARD", lane.key) }
end

-- Move a lane to a place, where it is sorted by `order`. If `place` is nil, the lane is deleted.
function lanes.move(lane, place, order)
  local change = change_to(lane)
  if change.place == OFFERED then
    routes.withdraw(lane)
  elseif change.place then
    sorted_sets.remove("parked:" .. change.place, lane.id)
    if not timers.any_parked(change.place) then
      timers.set(change.place, nil)
    end
  end
  change.place = place
  if place == OFFERED then
    routes.offer(lane, order)
  elseif place then
    sorted_sets.add("parked:" .. place, lane.id, order)
  end
end

-- Call this when the lane's first task may have changed. Returns the lane's rank. If the lane is
-- empty, it is deleted and this returns nil.
function lanes.rerank(lane)
  local change = change_to(lane)
  local id, ticket = sorted_sets.first(lane.key)
  if not id then
    sorted_sets.remove("oldest:" .. lane.queue, lane.id)
    return lanes.move(lane, nil)
  end
  sorted_sets.add("oldest:" .. lane.queue, lane.id, not lane.of_steps and ticket)
  if change.place == OFFERED then
    routes.raise(lane, lane.base_rank + ticket)
  end
  return lane.base_rank + ticket
end

return lanes
