-- What keeps a ready task from being claimed. Claims, `rtq status` and `rtq why` all ask here.
--
-- A blocker has a `kind`, a `subject` and, if it ends by itself, `ends_at`. One of the kind "turn"
-- has the lane that is `ahead`, or the id of a `trial`. It may end unannounced, so it also has a
-- time to `look_at` it.
local breakers = require("scheduling.breakers")
local groups = require("storage.groups")
local lanes = require("scheduling.lanes")
local limits = require("scheduling.limits")
local names = require("storage.names")
local newcomers = require("scheduling.newcomers")
local resources = require("scheduling.resources")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tenants = require("scheduling.tenants")
local trial_turns = require("scheduling.trial_turns")
local turns = require("scheduling.turns")
local tx = require("storage.transaction")

-- The rank of a held task whose turn is due: ahead of every lane.
local TRIAL_RANK = -math.huge

local blockers = {}

function blockers.paused(queue)
  return sets.contains("paused", queue) and { kind = "paused", subject = queue } or nil
end

function blockers.no_worker(route)
  return not groups.any_serves(route) and { kind = "no_worker", subject = route.handler } or nil
end

-- The first of what holds every lane of a route.
function blockers.of_route(route)
  return blockers.paused(route.queue) or blockers.no_worker(route)
end

-- The id of the task that decides whether a lane fits its limits.
function blockers.next_in(lane)
  if tenants.are_in(lane) then
    return (tenants.next(lane))
  end
  return (sorted_sets.first(lane.key))
end

local function next_task(lane)
  local id = blockers.next_in(lane)
  return id and tasks.peek(id) or {}
end

function blockers.weight_of(lane, name)
  return limits.weight(next_task(lane), name)
end

-- A breaker's blocker, if it holds tasks. Then whether it waits for a probe, which holds nothing.
local function of_breaker(name)
  local state, breaker, open_until = breakers.state(name)
  if state == "open" or state == "probing" and breaker.probe then
    local look_at = open_until and newcomers.look_at(breaker, open_until)
    return { kind = "breaker", subject = name, ends_at = open_until, look_at = look_at }
  end
  return nil, state == "probing"
end

-- A lane that could not start even with room in its limits holds nothing back.
local function waits_only_for_room(lane)
  for _, need in ipairs(lane.needs) do
    if of_breaker(need) or limits.reached(need, 0, 0) == "budget" then
      return false
    end
  end
  return not blockers.of_route(lane.route)
end

-- When to check that a lane which holds others back still waits only for room. Nothing announces
-- that its queue is paused, or that its workers have gone.
function blockers.look_again_at(lane)
  local pause_ms = turns.TURN_MS
  for _, need in ipairs(lane.needs) do
    pause_ms = math.max(pause_ms, math.ceil((resources.options(need).period_ms or 0) / 60))
  end
  return tx.now + pause_ms
end

-- The lane that has reserved a limit, if it still deserves to and ranks ahead of `rank`.
function blockers.reserver(name, rank)
  local lane = turns.reserver(name)
  local place = lane and lanes.place_of(lane)
  local is_waiting = place and lanes.kind_of(place) == "limit" and lanes.rank_of(lane) < rank
  return is_waiting and waits_only_for_room(lane) and lane or nil
end

-- The best other lane that is in line for a limit, its rank or infinity, and whether its worker is
-- on the way.
local function best_in_line(lane, name)
  local parked = sorted_sets.range("parked:limit " .. name, nil, 2)
  local at = parked[1] == lane.id and 3 or 1
  local best, best_rank = parked[at] and names.lanes[parked[at]], tonumber(parked[at + 1])
  for _, id in ipairs(turns.others(name, lane)) do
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

-- The rank up to which a lane's tasks may start without passing another in line for its limits.
function blockers.rival_of(lane)
  local rival = math.huge
  for _, need in ipairs(lane.needs) do
    rival = limits.is_shared(need) and math.min(rival, (select(2, best_in_line(lane, need))))
      or rival
  end
  return rival
end

local function of_room(lane, name, weight, rank)
  local kind, free_at = limits.reached(name, weight, 0)
  if kind then
    return { kind = kind, subject = name, ends_at = free_at }
  end
  local trial = rank ~= TRIAL_RANK and trial_turns.due(name)
  if trial and limits.reached(name, weight, trial.weight) then
    return { kind = "turn", subject = name, trial = trial.id, look_at = tx.now + turns.TURN_MS }
  end
  local reserver = turns.reserver(name) and blockers.reserver(name, rank or lanes.rank_of(lane))
  if reserver and limits.reached(name, weight, blockers.weight_of(reserver, name)) then
    local look_at = blockers.look_again_at(reserver)
    return { kind = "turn", subject = name, ahead = reserver, look_at = look_at }
  end
end

local function of_limit(lane, name, task, rank)
  local blocker = of_room(lane, name, limits.weight(task, name), rank)
  local ahead, its_rank, is_coming = nil, math.huge, false
  if not blocker and limits.is_shared(name) then
    ahead, its_rank, is_coming = best_in_line(lane, name)
  end
  if its_rank < rank then
    local look_at = tx.now + (is_coming and turns.TURN_MS or 0)
    return { kind = "turn", subject = name, ahead = ahead, look_at = look_at }
  end
  return blocker
end

-- The breakers and limits that hold a lane, in the order of its needs. Then a resource whose
-- breaker waits for a probe, if there is one. `rank` is given only for a lane that is to probe, or
-- with a `task` that is not in the lane.
local function of_needs(lane, rank, task)
  local found, wants_probe = {}, nil
  for _, need in ipairs(lane.needs) do
    local breaker, is_probing = of_breaker(need)
    found[#found + 1], wants_probe = breaker, wants_probe or is_probing and need or nil
    if limits.is_shared(need) or resources.options(need).budget_millionths then
      task, rank = task or next_task(lane), rank or lanes.rank_of(lane)
      found[#found + 1] = of_limit(lane, need, task, rank)
    end
  end
  return found, wants_probe
end

-- The one to wait for first: a breaker, then a budget, then any other. Then as for `of_needs`.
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

-- The first breaker or limit that keeps a held task from being tried. Until its turn is due, the
-- task yields to every lane that is in line.
function blockers.of_trial(lane, task)
  local rank = math.huge
  for _, need in ipairs(lane.needs) do
    rank = trial_turns.due(need) and TRIAL_RANK or rank
  end
  return (blockers.first_of_needs(lane, rank, task))
end

-- Can this task of a lane start, after others of it have?
function blockers.has_room_for(lane, task)
  for _, need in ipairs(lane.needs) do
    if of_breaker(need) or of_room(lane, need, limits.weight(task, need)) then
      return false
    end
  end
  return true
end

function blockers.all(lane)
  local found = of_needs(lane)
  found[#found + 1] = blockers.no_worker(lane.route)
  local paused = blockers.paused(lane.queue)
  if paused then
    table.insert(found, 1, paused)
  end
  return found
end

return blockers
