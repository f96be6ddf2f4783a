-- Declare a schedule and, if a tick is given, enqueue its task once for the whole fleet.
--
-- Arguments:
--   the schedule's declared lines
--   for how many milliseconds to remember it
--   the last tick that the caller knows of, in case Redis has lost it, or ""
--   to declare: "" and the packed call to keep
--   to fire: the tick and a call, whose id is appended to the schedule's id
-- Reply: now, last_tick; is_new, if the schedule was not stored
local counters = require("storage.counters")
local create = require("transitions.create")
local entry_point = require("entry_point")
local events = require("storage.events")
local names = require("storage.names")
local schedules = require("storage.schedules")
local text = require("storage.text")
local tx = require("storage.transaction")

local CALL_AT = 5

local function fire(id, schedule, may_overlap, call)
  local sums = counters.of(names.lanes[call[2]].queue)
  if schedules.is_running(schedule) and not may_overlap then
    events.emit("tick_skipped", id, { task = schedule.last_task })
    counters.add(sums, "ticks skipped", 1)
  else
    local task_id = id .. call[1]
    local _, holder = unpack(create.tasks({ task_id, unpack(call, 2) }, tx.SLICE))
    schedule.last_task = holder or task_id
    counters.add(sums, "ticks fired", 1)
  end
end

return entry_point.write(function(args)
  local lines, remember_ms, known_tick, tick =
    args[1], args[2], tonumber(args[3]), tonumber(args[4])
  local declared = text.fields(lines)
  local id, stored = schedules.place_of(declared)
  local schedule = stored or text.fields(lines, { last_tick = known_tick })
  -- Only a declaration changes the timetable, so that old and new workers side by side do not keep
  -- restarting it.
  if not tick then
    schedules.forget_undeclared()
    schedules.declare(id, schedule, lines, args[CALL_AT], tx.now)
  end
  schedule.last_tick = tonumber(schedule.last_tick) or tx.now
  if tick and tick > schedule.last_tick and tick <= tx.now then
    schedule.last_tick = tick
    fire(id, schedule, declared.overlap == "1", { unpack(args, CALL_AT) })
  end
  schedule.forget_at = tx.now + remember_ms
  schedules.save(id, schedule)
  return text.named({ now = tx.now, last_tick = schedule.last_tick, is_new = not stored })
end)
