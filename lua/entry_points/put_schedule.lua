-- Make or replace a schedule at run time. A replacement keeps the pause and the last task, and also
-- a tick that is due, unless the timetable has changed.
--
-- Arguments: a request id; the schedule's name; its lines; its packed call; the server's time just
--   before this call, and the first tick after that
-- Reply: its stored lines | "in_code", if an app's code has a schedule with this id
local entry_point = require("entry_point")
local schedules = require("storage.schedules")
local strings = require("storage.strings")
local text = require("storage.text")
local ticks = require("scheduling.ticks")
local tx = require("storage.transaction")

-- Far longer than a client goes on repeating a call. A repeat must not undo a later put or delete.
local REPEAT_MS = 5 * 60 * 1000

return entry_point.grow(function(args)
  local request, id, lines, call, since, first_tick = unpack(args)
  local old = schedules.find(id)
  local schedule = text.fields(lines, { is_put = "1", put_at = tx.now, last_tick = since })
  if strings.get_expiring("request", request) then
    return text.lines(old or schedule)
  elseif old and not old.is_put and not schedules.is_retired(old) then
    return "in_code"
  end
  if old and old.is_put then
    schedule.paused, schedule.last_task = old.paused, old.last_task
    schedule.created_at = old.created_at
    if old.timetable == schedule.timetable then
      schedule.last_tick, first_tick = old.last_tick, old.next_tick
    end
  end
  if old then
    ticks.unlist(id, old)
    schedules.remove(id, old)
  end
  if not schedule.paused then
    ticks.list_and_wake(id, schedule, first_tick)
  end
  schedules.add(id, schedule, call)
  strings.set_expiring("request", request, "ok", REPEAT_MS)
  return text.lines(schedule)
end)
