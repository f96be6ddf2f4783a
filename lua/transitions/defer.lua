-- An attempt ends through no fault of its task, which waits and runs again. Deferrals are bounded.
local finish = require("transitions.finish")
local requeue = require("transitions.requeue")

local defer = {}

-- Count a deferral, and return whether the task may go on. With `may_be_free`, the task gets one
-- free restart for each step that it has stored, so `max_steps` still bounds them.
function defer.charge(task, may_be_free)
  if may_be_free and task.free_restarts < task.step_count then
    task.free_restarts = task.free_restarts + 1
    return true
  end
  task.deferrals = task.deferrals + 1
  if task.deferrals > task.max_deferrals then
    finish.as(task, "failed", "deferrals_exhausted")
  end
  return task.deferrals <= task.max_deferrals
end

function defer.by(task, delay_ms, may_be_free)
  if defer.charge(task, may_be_free) then
    requeue.after(task, delay_ms)
  end
end

return defer
