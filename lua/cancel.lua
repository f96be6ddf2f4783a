-- Cancel unfinished tasks.
--
-- ARGV: ids
-- Verdicts (see lib/batch.lua): "ok" | "not_found" | "wrong_state", state
local batch = require("batch")
local states = require("states")
local tasks = require("tasks")

return batch(1, function(task)
  if not tasks.FINISHED[task.state] then
    states.revoke(task, "cancelled", "cancelled")
  elseif task.state ~= "cancelled" then
    return "wrong_state", task.state
  end
  return "ok"
end)
