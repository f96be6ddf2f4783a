-- Read some of a task's unread signals, without receiving them.
--
-- Arguments: id; a cursor, which is "0" at first; how many to read of each name
-- Reply: empty if there is no such task. Or else: unread, their total; signals, each with its name,
--   ticket, at and value; cursor, which is "0" once every name has been read
local entry_point = require("entry_point")
local signals = require("storage.signals")
local tasks = require("storage.tasks")
local text = require("storage.text")

return entry_point.read(function(args)
  local task = tasks.find(args[1])
  if not task then
    return {}
  end
  local found, cursor = signals.page(task, args[2], args[3] + 0)
  for i, signal in ipairs(found) do
    found[i] = text.named(signal)
  end
  return text.named({ unread = task.unread, signals = found, cursor = cursor })
end)
