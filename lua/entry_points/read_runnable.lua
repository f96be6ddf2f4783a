-- Count the tasks that more workers could start now (see scheduling/runnable.lua).
--
-- Reply: a queue and its count, for each queue that may have any
local entry_point = require("entry_point")
local runnable = require("scheduling.runnable")
local text = require("storage.text")

return entry_point.read(function()
  return text.named(runnable())
end)
