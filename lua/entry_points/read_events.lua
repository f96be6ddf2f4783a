-- Read the events after an id, oldest first, or those before an id, newest first.
--
-- Arguments: "after" or "before"; the id, or with "before", "" for the newest events; count
-- Reply: for each event, its id and its named fields
local entry_point = require("entry_point")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local side, id, count = unpack(args)
  if side == "after" then
    return tx.read("XRANGE", "events", "(" .. id, "+", "COUNT", count)
  end
  return tx.read("XREVRANGE", "events", id == "" and "+" or "(" .. id, "-", "COUNT", count)
end)
