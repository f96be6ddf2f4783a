-- Find out which tasks have completed with `keep=False` (see storage/dropped.lua).
--
-- Arguments: ids
-- Reply: those that are remembered
local dropped = require("storage.dropped")
local entry_point = require("entry_point")

return entry_point.read(function(ids)
  local found = {}
  for id in next, dropped.among(ids, 1) do
    found[#found + 1] = id
  end
  return found
end, "newer")
