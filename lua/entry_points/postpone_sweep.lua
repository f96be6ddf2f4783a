-- Set when a blob store's next sweep is due; see rtq/_store/blob_sweep.py.
--
-- Arguments: a digest of the store's URL; how long from now; to begin a sweep, the longest time
--   between two
-- Reply: the time, or 0 if a sweep was to begin and none is due
local entry_point = require("entry_point")
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

return entry_point.write(function(args)
  local store, delay_ms, longest_ms = args[1], tonumber(args[2]), tonumber(args[3] or 0)
  local due_in_ms = (hashes.number("blob_sweeps", store) or 0) - tx.now
  -- A longer wait was set by a wrong clock.
  if 0 < due_in_ms and due_in_ms <= longest_ms then
    return 0
  end
  hashes.set("blob_sweeps", store, tx.now + delay_ms)
  return tx.now
end)
