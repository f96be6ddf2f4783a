-- Read a page of the keys of sequences.
--
-- Arguments: how many; how many to skip; a tenant, or ""
-- Reply: total; keys, most recently active first, or for a tenant in no order and from the start
local entry_point = require("entry_point")
local sequences = require("storage.sequences")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local count, skip, tenant = tonumber(args[1]), tonumber(args[2]), args[3]
  if tenant ~= "" then
    local key = "tenant_sequences:" .. tenant
    return { "total", tx.read("SCARD", key), "keys", tx.read("SRANDMEMBER", key, count) }
  end
  local keys = tx.read("ZREVRANGE", sequences.ALL, skip, skip + count - 1)
  return { "total", tx.read("ZCARD", sequences.ALL), "keys", keys }
end)
