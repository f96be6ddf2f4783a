-- Find out whether one of these ids is a follow-up that is still to be created.
--
-- Arguments: ids
-- Reply: the id of a task to `hurry` before asking again | nil
local creating = require("storage.creating")
local entry_point = require("entry_point")
local follow_ups = require("transitions.follow_ups")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

return entry_point.read(function(ids)
  local origins, absent = creating.oldest(tx.SLICE), {}
  for _, id in ipairs(origins[1] and ids or {}) do
    absent[#absent + 1] = not tasks.find(id) and id or nil
  end
  for _, origin in ipairs(absent[1] and origins or {}) do
    -- There may be more origins than were read, so have the oldest finished first.
    if #origins == tx.SLICE or follow_ups.any_of(origin, absent) then
      return origin
    end
  end
  return false
end, "newer")
