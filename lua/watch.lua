-- Read a task's state, and ask for a hint when it finishes.
--
-- ARGV: id
-- Reply: {state, result if completed} | {"not_found"}
local ns = require("ns")
local tasks = require("tasks")

local id = ARGV[1]

return ns.write(function()
  local task = tasks.find(id)
  if not task then
    return { "not_found" }
  elseif not tasks.FINISHED[task.state] then
    task.watched = "1"
  end
  return { task.state, redis.call("GET", ns.key("result", id)) }
end)
