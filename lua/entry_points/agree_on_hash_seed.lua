-- Give the hash seed that the namespace's runners share. The first one to be proposed is kept.
--
-- Arguments: a seed
-- Reply: the namespace's seed
local entry_point = require("entry_point")
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

return entry_point.write(function(args)
  local stored = hashes.get("meta", "hash_seed")
  if not stored then
    hashes.set("meta", "hash_seed", args[1])
    if not tx.format then
      tx.ticket() -- So that the format is stored with the first data.
    end
  end
  return stored or args[1]
end)
