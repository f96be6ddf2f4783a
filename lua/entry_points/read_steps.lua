-- Read a page of a task's steps.
--
-- Arguments: id, the number of the first step
-- Reply: as `steps.page` gives it. It is empty if there is no such task.
local entry_point = require("entry_point")
local steps = require("storage.steps")
local tasks = require("storage.tasks")
local text = require("storage.text")

return entry_point.read(function(args)
  local task = tasks.find(args[1])
  return task and text.named((steps.page(task, tonumber(args[2])))) or {}
end, "newer")
