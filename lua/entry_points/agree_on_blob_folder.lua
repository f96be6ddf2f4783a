-- Name the folder of the blob store that is this namespace's, unless it has one.
--
-- The name is random, so an empty Redis has no folder, and sweeps none of another's blobs.
--
-- Arguments: a name to propose
-- Reply: the name
local entry_point = require("entry_point")
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

return entry_point.write(function(args)
  local folder = hashes.get("meta", "blob_folder")
  if not folder then
    hashes.set("meta", "blob_folder", args[1])
    tx.ticket() -- So that the format is stored with the first data.
  end
  return folder or args[1]
end, "newer")
