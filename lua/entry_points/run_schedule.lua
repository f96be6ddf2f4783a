-- Enqueue a schedule's task now, between its ticks. The timetable goes on as before.
--
-- Arguments: the schedule's id; lines of options (see storage/last_actions.lua); a call
-- Reply: "ok TASK", the new task or the one that has its unique key | "not_found" |
--   "unfinished TASK", the last task, which it may not overlap | "busy", its sequence |
--   "acted run WHO"
local dropped = require("storage.dropped")
local entry_point = require("entry_point")
local events = require("storage.events")
local last_actions = require("storage.last_actions")
local run_schedule = require("transitions.run_schedule")
local schedules = require("storage.schedules")
local text = require("storage.text")

return entry_point.grow(function(args)
  local name, options, call = args[1], text.fields(args[2]), { unpack(args, 3) }
  return last_actions.apply("schedule " .. name, "run", options, function()
    local schedule, id = schedules.find(name), call[1]
    if not schedule or schedules.is_retired(schedule) then
      return "not_found"
    elseif dropped.or_stored(id) then
      return "ok " .. id
    end
    local obstacle = run_schedule(schedule, call)
    if obstacle then
      return obstacle .. " " .. (schedule.last_task or "")
    end
    schedules.save(name, schedule)
    local details = { task = schedule.last_task, by = options.by, tenant = schedule.tenant }
    events.emit("schedule_triggered", name, details)
    return "ok " .. schedule.last_task, true
  end)
end)
