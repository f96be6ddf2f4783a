-- Pause, resume or delete a schedule, or skip its missed ticks. Its tasks go on.
--
-- Arguments: the schedule's id; "pause", "resume", "skip" or "delete"; lines of options (see
--   storage/last_actions.lua). A resume or a skip adds the `timetable` that the caller read, the
--   server's time then as `since`, and the `first_tick` after that. With `tenant`, only that
--   tenant's schedule is changed.
-- Reply: "ok" | "unchanged" | "not_found" | "in_code", for a delete | "replaced" |
--   "acted ACTION WHO"
local entry_point = require("entry_point")
local events = require("storage.events")
local last_actions = require("storage.last_actions")
local schedules = require("storage.schedules")
local text = require("storage.text")
local ticks = require("scheduling.ticks")
local tx = require("storage.transaction")

local PAST =
  { pause = "paused", resume = "resumed", skip = "skipped_missed_ticks", delete = "deleted" }

-- Each returns nothing, or why it has changed nothing.
local actions = {}

function actions.pause(id, schedule)
  if schedule.paused then
    return "unchanged"
  end
  schedule.paused, schedule.problem = "1", nil
  ticks.unlist(id, schedule)
  schedules.remember(schedule)
  schedules.save(id, schedule)
end

-- The ticks that have passed are not made up for.
local function go_on_from_now(id, schedule, options)
  schedule.paused, schedule.last_tick = nil, math.max(schedule.last_tick, options.since or tx.now)
  local first_tick = options.timetable == schedule.timetable and options.first_tick or nil
  ticks.list_and_wake(id, schedule, first_tick)
  schedules.remember(schedule)
  schedules.save(id, schedule)
end

function actions.resume(id, schedule, options)
  if not schedule.paused then
    return "unchanged"
  end
  go_on_from_now(id, schedule, options)
end

function actions.skip(id, schedule, options)
  if schedule.paused then
    return "unchanged"
  end
  go_on_from_now(id, schedule, options)
end

function actions.delete(id, schedule)
  if not schedule.is_put then
    return "in_code"
  end
  ticks.unlist(id, schedule)
  schedules.remove(id, schedule)
end

return entry_point.write(function(args)
  local id, action, options = args[1], args[2], text.fields(args[3])
  return last_actions.apply("schedule " .. id, action, options, function()
    local schedule = schedules.find(id)
    if not schedule or schedules.is_retired(schedule) then
      return "not_found"
    elseif options.tenant and options.tenant ~= schedule.tenant then
      return "not_found"
    elseif options.seen_at and tonumber(schedule.put_at or 0) > tonumber(options.seen_at) then
      return "replaced"
    end
    local refusal = actions[action](id, schedule, options)
    if not refusal then
      events.emit("schedule_" .. PAST[action], id, { by = options.by, tenant = schedule.tenant })
    end
    return refusal or "ok", not refusal
  end)
end)
