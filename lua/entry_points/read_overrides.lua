-- Read a slice of the limits that were set at run time (see scheduling/overrides.lua).
--
-- Arguments: "overrides" or "override_patterns"; a cursor, which is 0 at first
-- Reply: the next cursor, or 0 at the end; a list of each name and its lines
local entry_point = require("entry_point")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  return tx.read("HSCAN", args[1], args[2], "COUNT", tx.MAX_VALUES)
end)
