-- Read what decides whether a namespace can move. This works on any format.
--
-- Reply: format and stamp, each "" if there is none; workers, the ids of the live ones; running,
--   the number of open attempts
local entry_point = require("entry_point")
local moves = require("storage.moves")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.read(function()
  local workers, running = moves.activity()
  local format, stamp = tx.format or "", moves.stamp()
  return text.named({ format = format, stamp = stamp, workers = workers, running = running })
end, "older newer closed")
