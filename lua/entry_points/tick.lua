-- Declare a schedule and, if a tick is given, enqueue its task once for the whole fleet.
--
-- Arguments: name; declaration; milliseconds to remember it; the last tick that the caller knows of
--   or "", in case Redis has lost it; then, to fire, the tick and a call, or else "" and the packed
--   call to keep
-- Reply: now, last_tick
local counters = require("storage.counters")
local create = require("transitions.create")
local entry_point = require("entry_point")
local events = require("storage.events")
local names = require("storage.names")
local schedules = require("storage.schedules")
local text = require("storage.text")
local tx = require("storage.transaction")

local CALL_AT = 6

local function fire(name, schedule, args)
  local sums = counters.of(names.lanes[args[CALL_AT + 1]].queue)
  if schedules.is_running(schedule) and text.fields(args[2]).overlap ~= "1" then
    events.emit("tick_skipped", name, { task = schedule.last_task })
    counters.add(sums, "ticks skipped", 1)
  else
    local _, holder = unpack(create.tasks({ unpack(args, CALL_AT) }, tx.SLICE))
    schedule.last_task = holder or args[CALL_AT]
    counters.add(sums, "ticks fired", 1)
  end
end

return entry_point.write(function(args)
  local name, declaration, remember_ms = unpack(args, 1, 3)
  local known_tick, tick = tonumber(args[4]), tonumber(args[5])
  local schedule = schedules.find(name) or text.fields(declaration, { last_tick = known_tick })
  -- A new timetable starts now: it has missed nothing. Only a declaration changes it, so that old
  -- and new workers side by side do not keep restarting it.
  if not tick then
    schedules.forget_undeclared()
    schedules.save_call(name, args[CALL_AT])
    local timetable = schedule.timetable
    text.fields(declaration, schedule)
    schedule.last_tick = schedule.timetable == timetable and schedule.last_tick or nil
  end
  schedule.last_tick = tonumber(schedule.last_tick) or tx.now
  if tick and tick > schedule.last_tick and tick <= tx.now then
    schedule.last_tick = tick
    fire(name, schedule, args)
  end
  schedule.forget_at = tx.now + remember_ms
  schedules.save(name, schedule)
  return text.named({ now = tx.now, last_tick = schedule.last_tick })
end)
