-- Find where a stream's last entries begin, so that a reader can skip the rest.
--
-- Arguments: id; how many entries to leave, if they fit in half a slice
-- Reply: the cursor before those, or 0 if they are all that there is
local entry_point = require("entry_point")
local text = require("storage.text")
local tx = require("storage.transaction")

-- The row of a key that is `rank` rows before its last. If there is none, its cursor is 0.
local function row_at(key, rank)
  local row, cursor = unpack(tx.read("ZREVRANGE", key, rank, rank, "WITHSCORES"))
  return { key = key, rank = rank, text = row, cursor = tonumber(cursor) or 0 }
end

return entry_point.read(function(args)
  local left, bytes, counted_from = tonumber(args[2]), 0, math.huge
  local newer, older = row_at("stream:" .. args[1], 0), row_at("printed:" .. args[1], 0)
  while newer.text or older.text do
    if older.cursor > newer.cursor then
      newer, older = older, newer
    end
    -- The span of a packed row also covers the other key's entries that came between its own.
    local fields = text.row(newer.text)
    local first = tonumber(fields.first) or newer.cursor - fields.count + 1
    local last = math.min(newer.cursor, counted_from - 1)
    local count = math.max(last - first + 1, 0)
    bytes = bytes + #newer.text
    if count >= left or bytes >= tx.SLICE_BYTES / 2 then
      return last - math.min(count, left)
    end
    left, counted_from = left - count, math.min(first, counted_from)
    newer = row_at(newer.key, newer.rank + 1)
  end
  return 0
end)
