-- A task with `awaits_rest` has changed. If it is now at rest, release what waited for that.
-- storage/rest.lua says what that means.
local rest = require("storage.rest")

-- Returns true, since nothing is left for the backlog: the task returns there when it changes.
return function(task)
  if rest.is_reached(task) then
    rest.stop_awaiting(task)
  end
  return true
end
