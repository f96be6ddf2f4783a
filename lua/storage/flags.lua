-- What is in use in the fleet, so that a call need not look for what is not: `tx.any_idle` for
-- idle workers, `tx.any_tenants` for lanes with tenants, and `tx.any_expiries` for tasks that may
-- expire. Each field of `meta` that is read costs every call, so they share one.
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

local flags = {}

function flags.set(name, value)
  if tx[name] ~= value then
    tx[name] = value
    local line = (tx.any_idle and "i" or "")
      .. (tx.any_tenants and "t" or "")
      .. (tx.any_expiries and "e" or "")
    hashes.set("meta", "flags", line ~= "" and line or nil)
  end
end

return flags
