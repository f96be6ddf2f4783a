-- Read about a thousand rows of usage (see storage/usage.lua). A row may come in two replies.
--
-- Arguments: the first day; a cursor within that day, which is 0 at first; the last day
-- Reply: days, with each day followed by a list of its rows and their amounts; and next_day and
--   cursor, if more is left
local calendar = require("storage.calendar")
local entry_point = require("entry_point")
local text = require("storage.text")
local tx = require("storage.transaction")
local usage = require("storage.usage")

return entry_point.read(function(args)
  local today = calendar.day_of(tx.now)
  local day, last = math.max(args[1] + 0, today - usage.KEPT_DAYS), math.min(args[3] + 0, today)
  local cursor, days, count = day == args[1] + 0 and args[2] or "0", {}, 0
  while day <= last and count < tx.MAX_VALUES do
    local page = tx.read("HSCAN", usage.key(day), cursor, "COUNT", tx.MAX_VALUES)
    if page[2][1] then
      days[#days + 1], days[#days + 2] = day, page[2]
    end
    cursor, count = page[1], count + #page[2] / 2
    day = tonumber(cursor) == 0 and day + 1 or day
  end
  return text.named({ days = days, next_day = day <= last and day, cursor = cursor })
end)
