-- Read how much finished work is stored (see storage/sizes.lua).
--
-- Reply: the bytes of completed and cancelled work, of failed runs, and of retention's cap
local entry_point = require("entry_point")
local sizes = require("storage.sizes")

return entry_point.read(function()
  return { sizes.total(), sizes.failed(), sizes.cap() }
end, "older newer")
