-- Find parents that do not exist, before a batch that takes several calls writes anything.
--
-- ARGV: ids
-- Reply: the ids that name no task
local dependencies = require("dependencies")
local ns = require("ns")

return ns.read(function()
  local missing = {}
  for _, id in ipairs(ARGV) do
    missing[#missing + 1] = not dependencies.find_parent(id) and id or nil
  end
  return missing
end)
