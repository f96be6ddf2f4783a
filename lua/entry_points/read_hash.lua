-- Read one of the namespace's small hashes: "counts", "handlers", "resources" or "schedules".
-- No migration changes them, so an enqueue by name can read its handler before it migrates.
--
-- Arguments: its name; then the fields wanted, or none for all
-- Reply: now; fields, the names and values of those that exist
local entry_point = require("entry_point")
local hashes = require("storage.hashes")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local key, wanted = args[1], {}
  for at = 2, #args do
    wanted[args[at]] = hashes.get(key, args[at])
  end
  local fields = args[2] and text.named(wanted) or tx.read("HGETALL", key)
  return text.named({ now = tx.now, fields = fields })
end, "older newer")
