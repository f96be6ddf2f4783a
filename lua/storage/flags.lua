-- Flags that let a call skip features which are not in use. All are stored in `flags` of `meta`.
--
--   tx.any_idle       some worker is idle
--   tx.any_tenants    some lane has tenants' tasks
--   tx.any_expiries   some task may expire before it starts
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
