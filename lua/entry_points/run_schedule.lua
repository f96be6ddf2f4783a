-- Enqueue a schedule's task now, between its ticks. The timetable goes on as before.
--
-- Arguments: the schedule's id, who asks, a call
-- Reply: task, the id of the new task or of the one that holds its unique key; or unfinished, the
--   id of the last task, which it may not overlap. It is empty if there is no such schedule.
local create = require("transitions.create")
local entry_point = require("entry_point")
local events = require("storage.events")
local schedules = require("storage.schedules")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.grow(function(args)
  local name, by, id = unpack(args, 1, 3)
  local schedule = schedules.find(name)
  if not schedule or schedules.is_retired(schedule) then
    return {}
  elseif tasks.exists(id) then
    return text.named({ task = id })
  elseif schedule.overlap ~= "1" and schedules.is_running(schedule) then
    return text.named({ unfinished = schedule.last_task })
  end
  local _, holder = unpack(create.tasks({ unpack(args, 3) }, tx.SLICE))
  schedule.last_task = holder or id
  schedules.save(name, schedule)
  events.emit("schedule_triggered", name, { task = schedule.last_task, by = by })
  return text.named({ task = schedule.last_task })
end)
