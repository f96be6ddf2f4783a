-- Keeps a limit's room for the lanes that rank best across the fleet, in two ways:
--
--   turn:<name>       grants: the lanes that were just unparked, best first. The room that they
--                     need is kept while their workers come
--   reserved:<name>   one lane that waits for another of its limits. Its weight of this is kept
--
-- Both keys expire, so no room stays reserved for a lane or a worker that has gone.
local names = require("storage.names")
local strings = require("storage.strings")
local text = require("storage.text")
local tx = require("storage.transaction")

local reservations = {
  -- How long a grant lasts. The worker is woken, and usually comes in a millisecond or two.
  GRANT_MS = 1000,
}

local RESERVATION_MS = 24 * 3600 * 1000

local load = tx.memo(function(name)
  local found = { reserved = strings.get_expiring("reserved", name) }
  for id in string.gmatch(strings.get_expiring("turn", name) or "", "[^\n]+") do
    found[#found + 1] = id
  end
  return found
end)

local function save_grants(name, ids)
  if ids[1] then
    strings.set_expiring("turn", name, table.concat(ids, "\n"), reservations.GRANT_MS)
  else
    strings.delete("turn:" .. name)
  end
end

local function position(ids, lane)
  return text.positions(ids)[lane.id]
end

function reservations.grant(name, lane)
  local ids = load(name)
  ids[position(ids, lane) or #ids + 1] = lane.id
  save_grants(name, ids)
end

-- The ids of the lanes that have a grant. It is empty if `lane` has one too.
function reservations.granted_to_others(name, lane)
  return not position(load(name), lane) and load(name) or {}
end

function reservations.reserve(name, lane)
  load(name).reserved = lane.id
  strings.set_expiring("reserved", name, lane.id, RESERVATION_MS)
end

-- The lane that last reserved the limit. `blockers.reserver` checks that it still needs the room.
function reservations.reserver(name)
  local id = load(name).reserved
  return id and names.lanes[id]
end

-- End the lane's grant and reservation. Returns whether it had either.
function reservations.give_up(name, lane)
  local ids = load(name)
  local at, had_reserved = position(ids, lane), ids.reserved == lane.id
  if at then
    table.remove(ids, at)
    save_grants(name, ids)
  end
  if had_reserved then
    ids.reserved = nil
    strings.delete("reserved:" .. name)
  end
  return at ~= nil or had_reserved
end

return reservations
