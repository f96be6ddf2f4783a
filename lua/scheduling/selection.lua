-- Chooses tasks for a worker. Its queues are served in rotation, and in each queue the lane with
-- the lowest rank goes first.
--
-- A stored rank may be lower than the true one. It is raised only when a rival could go first, so a
-- lane with no close rival is drained without being ranked again.
--
-- A `batch` has the `room` that is left in it, a `limit` on the work done, and `take(batch, lane,
-- ids, count)`, which claims up to `count` of the tasks and returns how many of the ids it used. It
-- has `admits(route)` if the worker's build is held for some handler (see held_routes.lua).
local blockers = require("scheduling.blockers")
local candidates = require("scheduling.candidates")
local idle = require("scheduling.idle")
local lanes = require("scheduling.lanes")
local names = require("storage.names")
local numbers = require("storage.numbers")
local parking = require("scheduling.parking")
local routes = require("scheduling.routes")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tenants = require("scheduling.tenants")
local tx = require("storage.transaction")

-- How far back from its newest task a lane is searched for one that has never started.
local PROBE_SEARCH = 500

local selection = {}

-- Prefer a task that has never started, because it cannot be what tripped the breaker.
local function choose_probe(lane)
  for _, id in ipairs(sorted_sets.newest(lane.key, PROBE_SEARCH)) do
    tx.work_done = tx.work_done + 0.125
    if (tasks.peek(id).attempt or 0) == 0 then
      return id
    end
  end
  return (sorted_sets.first(lane.key))
end

-- Returns 1 if an attempt began. It is 0 if the task's record is lost, or its run is cancelled.
local function take_one(batch, lane, id)
  local room = batch.room
  batch:take(lane, { id }, 1)
  return batch.room < room and 1 or 0
end

local function take_probe(batch, lane)
  local id = choose_probe(lane)
  if not id then
    return
  elseif not (tasks.peek(id).lane and blockers.has_room_for(lane, tasks.peek(id))) then
    id = blockers.next_in(lane)
  end
  local tenant = tasks.peek(id).tenant
  tenants.remove(lane, id, tenant)
  lanes.remove(lane, id)
  if take_one(batch, lane, id) == 1 and tenant then
    tenants.count_attempt(lane, tenant, 1)
  end
end

-- Take as many tasks as rank ahead of `rival`, up to `count`, but let tenants.lua choose which.
local function take_by_tenant(batch, lane, rival, count)
  local due = sorted_sets.members_up_to(lane.key, rival - lane.base_rank, count)
  local room, head = batch.room, 1
  local function take(id)
    local is_first = batch.room == room
    local fits = is_first or not lane.has_needs or blockers.has_room_for(lane, tasks.peek(id))
    if not fits or batch.room == 0 then
      return false
    elseif id == due[head] then -- The usual case, unless only some tenants have a backlog.
      head = head + 1
      lanes.remove_first(lane, { id }, 1)
    else
      lanes.remove(lane, id)
    end
    return take_one(batch, lane, id)
  end
  if due[1] then
    tenants.take_fairly(lane, #due, take)
  end
end

-- Take up to `count` tasks that rank ahead of `rival`. Returns whether more such are left.
local function take_in_order(batch, lane, rival, count)
  local ids = sorted_sets.members_up_to(lane.key, rival - lane.base_rank, count + 1)
  local used = ids[1] and batch:take(lane, ids, math.min(#ids, count)) or 0
  lanes.remove_first(lane, ids, used)
  return used < #ids
end

-- Take from a lane that is on offer, and then rerank or park it, unless it is still the best.
-- Returns whether it was reranked or parked, and its new rank if it is still on offer.
local function take_from(batch, lane, rank, rival, count)
  local probe_rank = parking.is_probe_rank(rank) and rank
  local place, look_at, is_probe = parking.place_for(lane, probe_rank)
  if is_probe or not (place or probe_rank) then
    local room, is_still_best = batch.room, false
    rival = lane.has_needs and math.min(rival, blockers.rival_of(lane)) or rival
    if is_probe or batch.admits and select(2, batch.admits(lane.route)) then
      take_probe(batch, lane)
    elseif tenants.are_in(lane) then
      take_by_tenant(batch, lane, rival, count)
    else
      is_still_best = take_in_order(batch, lane, rival, count)
    end
    if lane.has_needs and batch.room < room then
      parking.end_reservations(lane)
    end
    probe_rank, place, look_at = false, parking.place_for(lane, false)
    if is_still_best and not place then
      return false
    end
  end
  local new_rank = lanes.rerank(lane)
  if new_rank and place then
    parking.park(lane, place, look_at, probe_rank or new_rank)
  end
  return true, not place and new_rank
end

-- Take up to `count` tasks from the best lane of a queue's best route.
local function take_from_best(batch, queue, count)
  local list = queue.routes
  local best, second = list[#list], list[#list - 1]
  local top = sorted_sets.range(best.route.key, nil, 2)
  local next_lane_rank = top[4] and numbers[top[4]] or math.huge
  local rival = math.min(next_lane_rank, second and second.rank or math.huge, queue.horizon)
  local has_moved, lane_rank = true, nil
  if top[1] then
    has_moved, lane_rank = take_from(batch, names.lanes[top[1]], numbers[top[2]], rival, count)
  end
  if has_moved then
    list[#list] = nil
    local rank = lane_rank and routes.set_rank(best.route, math.min(lane_rank, next_lane_rank))
      or routes.rerank(best.route)
    if rank and (not batch.admits or batch.admits(best.route)) then
      candidates.insert(list, best.route, rank)
    end
  end
  tx.work_done = tx.work_done + 1
end

-- Take up to `share` tasks from a queue. Returns whether this round can take more from it.
local function take_share(batch, queue, share)
  local list, room_after = queue.routes, math.max(batch.room - share, 0)
  while list[1] and list[#list].rank <= queue.horizon do
    if batch.room <= room_after or tx.work_done >= batch.limit then
      return true
    end
    take_from_best(batch, queue, batch.room - room_after)
  end
  return false
end

-- Fill a batch from the queues after position `last`. Returns whether there may be more to claim,
-- and the position of the last queue that was served.
function selection.fill(batch, group, last)
  local queues, more = candidates.queues(group, last, batch.room, batch.admits)
  local count, at = #queues, 1
  local share = math.ceil(batch.room / math.max(count, 1))
  -- A queue that has more goes to the back of the list.
  while queues[at] and batch.room > 0 and tx.work_done < batch.limit do
    local queue = queues[at]
    last, at = queue.position, at + 1
    if take_share(batch, queue, share) and batch.room > 0 then
      queues[#queues + 1] = queue
    end
  end
  -- This worker may have been woken for tasks that it has no room for, so wake others for them.
  for i = 1, count do
    local list = queues[i].routes
    more = more or list[1] ~= nil or queues[i].horizon < math.huge
    for _, each in ipairs(tx.any_idle and list or {}) do
      idle.offer(each.route, 0)
    end
  end
  return more, last
end

return selection
