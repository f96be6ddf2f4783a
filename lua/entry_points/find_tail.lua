-- Find where the last members of a sorted set begin, so that a reader can skip the rest.
--
-- Arguments: the key, such as "stream:<id>" or "run_tasks:<id>"; how many members to leave
-- Reply: the score of the member before those, or "0" if there is none
local entry_point = require("entry_point")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  return tx.read("ZREVRANGE", args[1], args[2], args[2], "WITHSCORES")[2] or "0"
end)
