-- A schedule enqueues its call, at a tick or at a person's request. Its task is a run of its own.
local create = require("transitions.create")
local enter_sequence = require("transitions.enter_sequence")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

-- Returns nothing, and sets the schedule's `last_task`; the caller saves the schedule. Or returns
-- why it made no task: "unfinished", if its last task is, or "busy", if its sequence rejects it.
return function(schedule, call)
  local last = schedule.overlap ~= "1" and schedule.last_task and tasks.load(schedule.last_task)
  if last and not tasks.FINISHED[last.state] then
    return "unfinished"
  elseif enter_sequence.would_reject(text.fields(call[4])) then
    return "busy"
  end
  local _, holder = unpack(create.tasks(call, tx.work_done + tx.SLICE))
  schedule.last_task = holder or call[1]
end
