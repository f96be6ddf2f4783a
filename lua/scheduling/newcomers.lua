-- Lets a newcomer, a task that has met no error, probe a breaker early.
--
-- A task that always meets an outage doubles the cooldown each time that it probes, which must not
-- delay other tasks. So while the cooldown is longer than `newcomer_ms`, the parked lanes are
-- searched for a newcomer once in each `newcomer_ms`.
local breakers = require("scheduling.breakers")
local groups = require("storage.groups")
local names = require("storage.names")
local routes = require("scheduling.routes")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local LANES_SEARCHED, TASKS_SEARCHED = 8, 8
-- The order that puts a lane first among those parked on a breaker. The others have tickets.
local FIRST_IN_LINE = 0

local newcomers = {}

-- Could a newcomer end this opening early? A record from an earlier release has no `cools_at`.
local function may_end_early(breaker)
  return breaker.cools_at
    and breaker.held_until == breaker.opened_at
    and not breaker.call_error
    and breaker.opened_at + breaker.newcomer_ms < breaker.cools_at
    and tx.now < breaker.cools_at
end

-- When next to look at the lanes that are parked on an open breaker.
function newcomers.look_at(breaker, open_until)
  if not may_end_early(breaker) then
    return open_until
  end
  local every_ms = breaker.newcomer_ms
  return math.min(tx.now + every_ms - (tx.now - breaker.opened_at) % every_ms, open_until)
end

local function can_start(lane)
  for _, need in ipairs(lane.needs) do
    local state, breaker = breakers.state(need, lane.handler)
    if state == "open" and not may_end_early(breaker) then
      return false
    end
  end
  local is_paused = routes.is_paused(lane.queue) or routes.is_handler_paused(lane.handler)
  return groups.any_serves(lane.route) and not is_paused
end

local function has_newcomer(lane)
  for _, id in ipairs(sorted_sets.newest(lane.key, TASKS_SEARCHED)) do
    tx.work_done = tx.work_done + 0.125
    if breakers.is_newcomer(tasks.peek(string.match(id, "^[^ ]+"))) then -- It may be a step's id.
      return true
    end
  end
  return false
end

-- End the cooldown if `newcomer_ms` has passed and a newcomer waits. Returns when to look again.
function newcomers.review(breaker, open_until)
  if may_end_early(breaker) and breaker.opened_at + breaker.newcomer_ms <= tx.now then
    local parked = "parked:breaker " .. breaker.id
    for _, id in ipairs(sorted_sets.newest(parked, LANES_SEARCHED)) do
      if has_newcomer(names.lanes[id]) and can_start(names.lanes[id]) then
        sorted_sets.add(parked, id, FIRST_IN_LINE)
        breaker.cools_at = tx.now
        if breaker.call then -- The marker stays until the probe function has answered.
          return open_until
        end
        breakers.set_marker(breaker, tx.now)
        return tx.now
      end
    end
  end
  return newcomers.look_at(breaker, open_until)
end

-- Like `review`, for the hold of a build, which parks no lanes. Returns whether the cooldown ended.
function newcomers.end_hold_early(breaker, route)
  local is_due = may_end_early(breaker) and breaker.opened_at + breaker.newcomer_ms <= tx.now
  local id = is_due and sorted_sets.first(route.key)
  if id and has_newcomer(names.lanes[id]) then
    breakers.end_cooldown(breaker)
    return true
  end
  return false
end

return newcomers
