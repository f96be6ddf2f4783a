-- Read the next rows of a task's stream (see storage/streams.lua).
--
-- Arguments: id, the cursor after which to begin
-- Reply, which is empty if there is no such task: a page, as storage/stream_pages.lua gives it;
--   serial, which tells the task from a later one with its id;
--   finished, if the task has finished and no more entries follow
local entry_point = require("entry_point")
local stream_pages = require("storage.stream_pages")
local tasks = require("storage.tasks")
local text = require("storage.text")

return entry_point.read(function(args)
  local task = tasks.find(args[1])
  if not task then
    return {}
  end
  local page = stream_pages(task, tonumber(args[2]), task.attempt)
  page.serial = task.serial
  page.finished = tasks.FINISHED[task.state] and not page.more
  return text.named(page)
end)
