-- Counts a failed attempt. The task then backs off and runs again, or fails for good at its limit.
local finish = require("transitions.finish")
local requeue = require("transitions.requeue")
local retrying = require("storage.retrying")

return function(task, report)
  task.failures = task.failures + 1
  if report.fatal then
    finish.as(task, "failed", "fatal")
  elseif task.failures >= task.max_failures then
    finish.as(task, "failed", "failures_exhausted")
  else
    retrying.add(task)
    requeue.after(task, requeue.backoff_ms(task, task.failures, report.jitter))
  end
end
