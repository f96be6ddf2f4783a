-- Are tasks still being created or erased in steps?
--
-- Reply: 1 if so, or if the backlog is too long to tell; else 0
local backlog = require("backlog")
local ns = require("ns")
local tasks = require("tasks")

return ns.read(function()
  local ids = backlog.peek_stored(ns.STEP)
  for _, id in ipairs(ids) do
    local task = tasks.load(id)
    if task and (task.spawning or task.erasing) then
      return 1
    end
  end
  return #ids == ns.STEP and 1 or 0
end)
