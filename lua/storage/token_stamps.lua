-- `token_stamp:KEY` is a random word that every token for a sequence carries. Deleting the sequence
-- deletes its stamp, so those tokens do not reach a later sequence with the key.
--
-- It is apart from the sequence's record, since a token may be made before the first task. It
-- expires after the last of its tokens.
local strings = require("storage.strings")

local KIND = "token_stamp"

local token_stamps = {}

function token_stamps.get(key)
  return strings.get_expiring(KIND, key)
end

-- Returns the sequence's stamp, which is `new` if it had none.
function token_stamps.keep(key, new, lifetime_ms)
  local stamp, left_ms = token_stamps.get(key) or new, strings.time_left(KIND, key) or 0
  strings.set_expiring(KIND, key, stamp, math.max(lifetime_ms, left_ms))
  return stamp
end

function token_stamps.delete(key)
  strings.delete(KIND .. ":" .. key)
end

return token_stamps
