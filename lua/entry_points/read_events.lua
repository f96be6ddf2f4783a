-- Read events, oldest first.
--
-- Arguments: the id after which to begin, or "" for the newest; count; and with "", perhaps an id,
--   to read the newest of those before it
-- Reply: for each event, its id and its named fields
local entry_point = require("entry_point")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local after, count, before = unpack(args)
  if after ~= "" then
    return tx.read("XRANGE", "events", "(" .. after, "+", "COUNT", count)
  end
  local last = before and "(" .. before or "+"
  local newest, events = tx.read("XREVRANGE", "events", last, "-", "COUNT", count), {}
  for i, event in ipairs(newest) do
    events[#newest + 1 - i] = event
  end
  return events
end)
