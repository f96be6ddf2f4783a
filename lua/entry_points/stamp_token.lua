-- Get the stamp for a sequence's new token (see storage/token_stamps.lua).
--
-- Arguments: the sequence's key; a random word; for how many milliseconds the stamp must last
-- Reply: the stamp
local entry_point = require("entry_point")
local token_stamps = require("storage.token_stamps")

return entry_point.grow(function(args)
  return token_stamps.keep(args[1], args[2], tonumber(args[3]))
end)
