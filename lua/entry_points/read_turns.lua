-- Read a sequence's last turns.
--
-- Arguments: its key; how many; the number of the turn before which to stop, or "+inf"
-- Reply: their rows (see storage/turns.lua), newest first
local entry_point = require("entry_point")
local sequences = require("storage.sequences")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local key, before = sequences.turns({ id = args[1] }), args[3]
  before = before == "+inf" and before or "(" .. before
  return tx.read("ZREVRANGEBYSCORE", key, before, "-inf", "LIMIT", 0, args[2])
end)
