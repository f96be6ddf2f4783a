-- Cancels a slice of the tasks that have not started in time. A claim also cancels any it meets.
local expiries = require("scheduling.expiries")
local finish = require("transitions.finish")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

return function()
  for _, id in ipairs(expiries.due()) do
    local task = tasks.load(id)
    if task and not tasks.FINISHED[task.state] and tasks.has_expired(task) then
      finish.as(task, "cancelled", "expired")
    else -- Its record was lost.
      expiries.remove(id)
    end
    tx.work_done = tx.work_done + 1
  end
end
