-- The sorted set `expiries` has the tasks that expire unless they start, by when they expire.
local alarm = require("scheduling.alarm")
local flags = require("storage.flags")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local expiries = {}

function expiries.add(id, at)
  sorted_sets.add("expiries", id, at)
  flags.set("any_expiries", true)
  alarm.ring_by(at)
end

function expiries.remove(id)
  sorted_sets.remove("expiries", id)
end

-- When the next task expires, or infinity.
function expiries.next_at()
  if not tx.any_expiries then
    return math.huge
  end
  local id, at = sorted_sets.first("expiries")
  flags.set("any_expiries", id ~= nil)
  return at
end

function expiries.due()
  return tx.any_expiries and sorted_sets.members_up_to("expiries", tx.now, tx.SLICE) or {}
end

return expiries
