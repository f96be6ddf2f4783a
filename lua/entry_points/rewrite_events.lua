-- Copy a slice of the events, with their ids. After the last slice, the copy replaces the stream.
--
-- XDEL only marks an entry as deleted. Its bytes stay in memory, and in snapshots, until the
-- entries beside it have gone too. So an erasure rewrites the stream.
--
-- Reply: 1 if there is more to copy | nil
local entry_point = require("entry_point")
local key_pages = require("storage.key_pages")
local tx = require("storage.transaction")

local EVENTS_AT_ONCE = 500

return entry_point.write(function()
  local copy = tx.prefix .. "events_copy"
  local last = tx.read("XREVRANGE", "events_copy", "+", "-", "COUNT", 1)[1]
  local from = last and "(" .. last[1] or "-"
  local page = tx.read("XRANGE", "events", from, "+", "COUNT", EVENTS_AT_ONCE)
  for _, event in ipairs(page) do
    redis.call("XADD", copy, event[1], unpack(event[2]))
  end
  if #page == EVENTS_AT_ONCE then
    return 1
  end
  local deleted_id = key_pages.deleted_last_id("events")
  if deleted_id then
    redis.call("XADD", copy, deleted_id, "", "")
    redis.call("XDEL", copy, deleted_id)
  end
  if last or page[1] or deleted_id then
    redis.call("RENAME", copy, tx.prefix .. "events")
  else
    tx.delete("events")
  end
  return false
end)
