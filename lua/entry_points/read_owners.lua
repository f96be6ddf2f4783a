-- Say whose some tasks are, for the erasure of a tenant.
--
-- Arguments: ids
-- Reply: for each, its tenant, serial, state, lane, run, has_steps and parts, or "" for each
--   that it lacks
local entry_point = require("entry_point")
local tx = require("storage.transaction")

local FIELDS = { "tenant", "serial", "state", "lane", "run", "has_steps", "parts" }

return entry_point.read(function(ids)
  local rows = {}
  for i, id in ipairs(ids) do
    rows[i] = tx.read("HMGET", "task:" .. id, unpack(FIELDS))
    for at = 1, #FIELDS do
      rows[i][at] = rows[i][at] or ""
    end
  end
  return rows
end)
