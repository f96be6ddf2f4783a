-- What keeps a ready task from being claimed. Claims, `rtq status` and `rtq why` all ask here.
--
-- A blocker has a `kind`, a `subject`, and `ends_at` if it ends by itself. The kind "reserved"
-- means that a limit has room, but keeps it for the lane `ahead` or for the task `kept_for`.
-- Nothing announces the end of that, so such a blocker has `look_at`, the time to check again.
--
-- The same goes for a lane of steps (see step_lanes.lua), whose first step is its next task.
local breakers = require("scheduling.breakers")
local build_holds = require("scheduling.build_holds")
local groups = require("storage.groups")
local lanes = require("scheduling.lanes")
local limits = require("scheduling.limits")
local names = require("storage.names")
local newcomers = require("scheduling.newcomers")
local reservations = require("scheduling.reservations")
local resource_budgets = require("scheduling.resource_budgets")
local resources = require("scheduling.resources")
local routes = require("scheduling.routes")
local sorted_sets = require("storage.sorted_sets")
local step_grants = require("scheduling.step_grants")
local tasks = require("storage.tasks")
local tenants = require("scheduling.tenants")
local trial_requests = require("scheduling.trial_requests")
local tx = require("storage.transaction")
local waiting_steps = require("storage.waiting_steps")

-- The rank of a held task or a step for which room is being kept. It goes ahead of every lane.
local FIRST_RANK = -math.huge

local blockers = { FIRST_RANK = FIRST_RANK }

function blockers.paused(queue)
  return routes.is_paused(queue) and { kind = "paused", subject = queue } or nil
end

-- The pause of a route's queue, or else of its handler.
function blockers.pause_of(route)
  local is_paused = routes.is_handler_paused(route.handler)
  return blockers.paused(route.queue)
    or is_paused and { kind = "paused", subject = route.handler, text = '"handler"' }
    or nil
end

function blockers.no_worker(route)
  return not groups.any_serves(route) and { kind = "no_worker", subject = route.handler } or nil
end

-- What blocks every lane of a route, if anything does.
function blockers.of_route(route)
  return blockers.pause_of(route) or blockers.no_worker(route) or build_holds.of_route(route)
end

-- The id of the task that would start next in a lane.
function blockers.next_in(lane)
  if tenants.are_in(lane) then
    return (tenants.next(lane))
  end
  local first = sorted_sets.first(lane.key)
  return first and lane.of_steps and (waiting_steps.parse(first)) or first
end

local function next_task(lane)
  if lane.of_steps then
    local id = sorted_sets.first(lane.key)
    return id and waiting_steps.load(waiting_steps.parse(id)) or {}
  end
  local id = blockers.next_in(lane)
  return id and tasks.peek(id) or {}
end

blockers.next_task = next_task

-- `what` is "slot" or "probe". Is that held for the lane's steps, by their tasks or outer steps?
function blockers.is_held_for(lane, what, name)
  return lane.held and lane.held[what .. ":" .. name]
end

function blockers.weight_of(lane, name)
  return limits.weight(next_task(lane), name)
end

-- Returns the blocker, if a resource's breaker blocks the lane. If not: nil, and whether the
-- breaker is waiting for a task to probe it.
local function of_breaker(lane, name)
  local state, breaker, open_until = breakers.state(name, lane.handler)
  if state == "open" or state == "probing" and breaker.probe then
    if state == "probing" and blockers.is_held_for(lane, "probe", name) then
      return nil, false
    end
    local look_at = open_until and newcomers.look_at(breaker, open_until)
    return { kind = "breaker", subject = name, ends_at = open_until, look_at = look_at }
  end
  return nil, state == "probing"
end

-- Could the lane start if its limits had room? If not, no room is kept for it.
local function waits_only_for_room(lane)
  for _, need in ipairs(lane.needs) do
    if of_breaker(lane, need) or limits.reached(need, 0, 0) == "budget" then
      return false
    end
  end
  return not blockers.of_route(lane.route)
end

-- When to check again that a lane for which room is kept can still use it. Nothing tells the limit
-- if the lane's queue is paused, or its workers leave.
function blockers.look_again_at(lane)
  local pause_ms = reservations.GRANT_MS
  for _, need in ipairs(lane.needs) do
    pause_ms = math.max(pause_ms, math.ceil((resources.options(need).period_ms or 0) / 60))
  end
  return tx.now + pause_ms
end

-- The lane that has reserved a limit, if it ranks ahead of `rank` and still waits only for room.
function blockers.reserver(name, rank)
  local lane = reservations.reserver(name)
  local place = lane and lanes.place_of(lane)
  local is_waiting = place and lanes.kind_of(place) == "limit" and lanes.rank_of(lane) < rank
  return is_waiting and waits_only_for_room(lane) and lane or nil
end

-- The best lane other than `lane` that waits for a limit. Returns that lane, its rank or infinity,
-- and whether it has been granted room, so that a worker is on its way.
local function best_in_line(lane, name)
  local parked = sorted_sets.range("parked:limit " .. name, nil, 2)
  local at = parked[1] == lane.id and 3 or 1
  local best, best_rank = parked[at] and names.lanes[parked[at]], tonumber(parked[at + 1])
  for _, id in ipairs(reservations.granted_to_others(name, lane)) do
    local other = names.lanes[id]
    if lanes.place_of(other) == lanes.OFFERED and waits_only_for_room(other) then
      local rank = lanes.rank_of(other)
      if rank < (best_rank or math.huge) then
        return other, rank, true
      end
      break
    end
  end
  return best, best_rank or math.huge
end

-- The rank up to which a lane's tasks may start without overtaking a lane parked on its limits.
function blockers.rival_of(lane)
  local rival = math.huge
  for _, need in ipairs(lane.needs) do
    if limits.is_shared(need) then
      rival = math.min(rival, (select(2, best_in_line(lane, need))))
    end
  end
  return rival
end

-- The blocker, if a limit has no room for `weight` beside the room that it keeps for others.
local function of_room(lane, name, weight, rank)
  local has_slot = blockers.is_held_for(lane, "slot", name)
  local kind, free_at = limits.reached(name, weight, 0, has_slot)
  if kind then
    return { kind = kind, subject = name, ends_at = free_at }
  end
  local kept, grant = step_grants.kept(name)
  if grant then
    kind, free_at = limits.reached(name, weight, kept, has_slot)
  end
  if kind then
    local look_at, id = math.min(grant.lapses_at, free_at or math.huge), grant.id
    return {
      kind = "reserved",
      subject = name,
      kept_for = waiting_steps.parse(id),
      look_at = look_at,
    }
  end
  local trial = rank ~= FIRST_RANK and trial_requests.due(name)
  if trial and limits.reached(name, weight, kept + trial.weight, has_slot) then
    local look_at = tx.now + reservations.GRANT_MS
    return { kind = "reserved", subject = name, kept_for = trial.id, look_at = look_at }
  end
  local reserver = reservations.reserver(name)
    and blockers.reserver(name, rank or lanes.rank_of(lane))
  local reserved = reserver and kept + blockers.weight_of(reserver, name)
  if reserver and limits.reached(name, weight, reserved, has_slot) then
    local look_at = blockers.look_again_at(reserver)
    return { kind = "reserved", subject = name, ahead = reserver, look_at = look_at }
  end
end

-- Like `of_room`, but a lane is also blocked while a better one waits for the limit.
local function of_limit(lane, name, task, rank)
  local weight = limits.weight(task, name)
  if weight == 0 then -- The claim of a step's task has taken all that the step needs.
    return nil
  end
  local blocker = of_room(lane, name, weight, rank)
  local ahead, its_rank, is_coming = nil, math.huge, false
  if not blocker and limits.is_shared(name) then
    ahead, its_rank, is_coming = best_in_line(lane, name)
  end
  if its_rank < rank then
    local look_at = tx.now + (is_coming and reservations.GRANT_MS or 0)
    return { kind = "reserved", subject = name, ahead = ahead, look_at = look_at }
  end
  return blocker
end

-- Returns the breakers and limits that block a lane, in the order of its needs, and a resource
-- whose breaker waits for a probe, if any. `rank` and `task` default to the lane's rank and next
-- task.
local function of_needs(lane, rank, task)
  local found, wants_probe = {}, nil
  for _, need in ipairs(lane.needs) do
    local breaker, is_probing = of_breaker(lane, need)
    found[#found + 1], wants_probe = breaker, wants_probe or is_probing and need or nil
    if limits.is_shared(need) or resource_budgets.exists(need) then
      task, rank = task or next_task(lane), rank or lanes.rank_of(lane)
      found[#found + 1] = of_limit(lane, need, task, rank)
    end
  end
  return found, wants_probe
end

-- Like `of_needs`, but with only the blocker to park on: a breaker, else a budget, else the first.
function blockers.first_of_needs(lane, rank, task)
  local found, wants_probe = of_needs(lane, rank, task)
  local first = found[1]
  for _, blocker in ipairs(found) do
    if blocker.kind == "breaker" then
      return blocker
    end
    first = blocker.kind == "budget" and blocker or first
  end
  return first, wants_probe
end

-- The breaker or limit that blocks the trial of a held task. Until the task's request for room is
-- due, it ranks behind every lane.
function blockers.of_trial(lane, task)
  local rank = math.huge
  for _, need in ipairs(lane.needs) do
    rank = trial_requests.due(need) and FIRST_RANK or rank
  end
  return (blockers.first_of_needs(lane, rank, task))
end

-- Can this task start too, after the batch has taken others from its lane?
function blockers.has_room_for(lane, task)
  for _, need in ipairs(lane.needs) do
    if of_breaker(lane, need) or of_room(lane, need, limits.weight(task, need)) then
      return false
    end
  end
  return true
end

function blockers.all(lane)
  local found = of_needs(lane)
  if lane.of_steps then
    return found
  end
  found[#found + 1] = blockers.no_worker(lane.route) or build_holds.of_route(lane.route)
  local paused = blockers.pause_of(lane.route)
  if paused then
    table.insert(found, 1, paused)
  end
  return found
end

return blockers
