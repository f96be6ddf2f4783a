-- Erase finished tasks. One that another task needs goes as soon as none does.
--
-- ARGV: ids
-- Verdicts (see lib/batch.lua): "ok" | "not_found" | "wrong_state", state | "still_stopping"
local batch = require("batch")
local settle = require("settle")
local tasks = require("tasks")

return batch(1, function(task)
  if not tasks.FINISHED[task.state] then
    return "wrong_state", task.state
  elseif task.index == "running" then
    return "still_stopping"
  end
  settle.expire(task)
  return "ok"
end)
