-- Find where a run's last tasks begin, so that a reader can skip the rest.
--
-- Arguments: the run's id, how many tasks to leave
-- Reply: the serial of the task before those, or "0" if there is none
local entry_point = require("entry_point")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  return tx.read("ZREVRANGE", "run_tasks:" .. args[1], args[2], args[2], "WITHSCORES")[2] or "0"
end)
