-- Find where a stream's last entries begin, so that a reader can skip the rest.
--
-- Arguments: id; how many entries to leave, if they fit in half a slice
-- Reply: the cursor before those, or 0 if they are all that there is
local entry_point = require("entry_point")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local key, left, bytes = "stream:" .. args[1], tonumber(args[2]), 0
  for rank = 0, left - 1 do
    local row, cursor = unpack(tx.read("ZREVRANGE", key, rank, rank, "WITHSCORES"))
    if not row then
      break
    end
    local count = tonumber(string.match("\n" .. string.sub(row, 1, 500), "\ncount (%d+)"))
    bytes = bytes + #row
    if count >= left or bytes >= tx.SLICE_BYTES / 2 then
      return cursor - math.min(count, left)
    end
    left = left - count
  end
  return 0
end)
