-- The sorted set `timers` says when to check each blocker that has lanes parked on it. A blocker is
-- named "breaker <resource>", "limit <resource>", "paused <handler>" or "budget <account>".
local alarm = require("scheduling.alarm")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local timers = {}

function timers.any_parked(blocker)
  return sorted_sets.first("parked:" .. blocker) ~= nil
end

-- If `at` is nil, the blocker has no timer until some change sets one.
function timers.set(blocker, at)
  if at and timers.any_parked(blocker) then
    sorted_sets.add("timers", blocker, at)
    alarm.ring_by(at)
  else
    sorted_sets.remove("timers", blocker)
  end
end

-- Set the blocker's timer to `at`, unless it is due sooner.
function timers.bring_forward(blocker, at)
  if timers.any_parked(blocker) and at < (sorted_sets.score("timers", blocker) or math.huge) then
    timers.set(blocker, at)
  end
end

-- When the next timer is due, or infinity.
function timers.next_at()
  return (select(2, sorted_sets.first("timers")))
end

function timers.due()
  return sorted_sets.members_up_to("timers", tx.now, tx.SLICE)
end

return timers
