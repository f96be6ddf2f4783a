-- Store or read a piece of the ids that a person is asked to confirm a change for.
--
-- It runs at maxmemory too, since the change may be the purge that frees memory.
--
-- Arguments: the piece's name; and its ids, with spaces between them, to store it
-- Reply: its ids, or "" once it has expired
local entry_point = require("entry_point")
local strings = require("storage.strings")

local KEPT_MS = 3600 * 1000

return entry_point.write(function(args)
  local name, ids = args[1], args[2]
  if ids then
    strings.set_expiring("counted", name, ids, KEPT_MS)
  end
  return strings.get_expiring("counted", name) or ""
end)
