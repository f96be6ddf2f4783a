-- Read a task's state, and ask for a hint when it finishes.
--
-- Arguments: id
-- Reply: state, lane, and the result if there is one. It is empty if there is no such task.
local entry_point = require("entry_point")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local text = require("storage.text")

return entry_point.write(function(args)
  local task = tasks.find(args[1])
  if not task then
    return {}
  elseif not tasks.FINISHED[task.state] then
    task.watched = "1"
  end
  return text.named({
    state = task.state,
    lane = task.lane,
    result = strings.get("result", task.id),
  })
end)
