-- Find parents that do not exist, before a batch that takes several calls writes anything.
--
-- Arguments: ids
-- Reply: the ids that name no task
local entry_point = require("entry_point")
local link_parents = require("transitions.link_parents")

return entry_point.read(function(ids)
  local missing = {}
  for _, id in ipairs(ids) do
    missing[#missing + 1] = not link_parents.exists(id) and id or nil
  end
  return missing
end, "newer")
