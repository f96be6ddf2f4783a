-- A schedule enqueues its call, at a tick or at a person's request. Its task is a run of its own.
local create = require("transitions.create")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

-- Returns false if the schedule's last task is unfinished, and may not be overlapped. Either way,
-- `last_task` is then the schedule's newest task. The caller saves the schedule.
return function(schedule, call)
  local last = schedule.overlap ~= "1" and schedule.last_task and tasks.load(schedule.last_task)
  if last and not tasks.FINISHED[last.state] then
    return false
  end
  local _, holder = unpack(create.tasks(call, tx.work_done + tx.SLICE))
  schedule.last_task = holder or call[1]
  return true
end
