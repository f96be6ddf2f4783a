-- Do a slice of an operator's request's backlog, so that the change completes even with no worker.
--
-- Arguments: the request id
-- Reply: 1 if there is more to do, else 0
local backlog = require("scheduling.backlog")
local entry_point = require("entry_point")
local propagate = require("transitions.propagate")

return entry_point.write(function(args)
  local key = backlog.of_request(args[1])
  propagate.stored(key)
  return backlog.is_empty(key) and 0 or 1
end)
