-- Read what an attempt has printed.
--
-- Arguments: id, attempt, how many of its bytes the reader has seen
-- Reply: state; latest_attempt; running, while that is open; size, of the whole output; unseen,
--   which ends with the new bytes that are still stored; attempts, those with output. It is empty
--   if there is no task.
local entry_point = require("entry_point")
local outputs = require("storage.outputs")
local tasks = require("storage.tasks")
local text = require("storage.text")

return entry_point.read(function(args)
  local task, attempt, seen = tasks.find(args[1]), tonumber(args[2]), tonumber(args[3])
  if not task then
    return {}
  end
  local size = outputs.size(task, attempt)
  return text.named({
    state = task.state,
    latest_attempt = task.attempt,
    running = task.index == "running",
    size = size,
    unseen = size > seen and outputs.tail(task, attempt, size - seen) or "",
    attempts = outputs.attempts(task),
  })
end)
