-- Keeps a schedule in code in step with the declarations of workers (storage/declarations.lua).
local declarations = require("storage.declarations")
local groups = require("storage.groups")
local schedules = require("storage.schedules")
local text = require("storage.text")
local ticks = require("scheduling.ticks")
local tx = require("storage.transaction")

local declare_schedule = {}

local live_groups = tx.memo(function()
  local is_live = {}
  for _, group in ipairs(groups.live()) do
    is_live[group.id] = true
  end
  return is_live
end)

-- The declaration that decides the schedule's timetable and call, and whether it has a live worker.
-- During a deploy that is the newest build's, so that all workers fire the same ticks.
local function in_force(id, schedule)
  local part, fallback = "schedule " .. (schedule.name or id), nil
  for _, each in ipairs(declarations.list()) do
    local lines = declarations.part(each, part)
    if lines ~= "" and schedules.is_same(id, schedule, text.fields(lines)) then
      if live_groups("all")[each.id] then
        return each, true
      end
      fallback = fallback or each
    end
  end
  return fallback, false
end

-- Copy the declaration in force into the schedule. Returns that declaration, if there is one, and
-- whether it has a live worker. The caller saves the schedule.
function declare_schedule.refresh(id, schedule)
  local declaration, is_live = in_force(id, schedule)
  if not declaration then
    return nil, false
  end
  local name, timetable, queue = schedule.name or id, schedule.timetable, schedule.queue
  text.fields(declarations.part(declaration, "schedule " .. name), schedule)
  schedules.set_call(id, schedule, declarations.part(declaration, "call " .. name))
  schedule.retired_with = nil
  if schedule.timetable ~= timetable then -- A new timetable has missed nothing.
    schedule.last_tick = math.max(schedule.last_tick, declaration.since)
  end
  local has_changed = schedule.timetable ~= timetable or schedule.queue ~= queue
  if not schedule.paused and (has_changed or not schedule.listed_in) then
    ticks.list_and_wake(id, schedule)
  end
  return declaration, is_live
end

-- A declaration has gone. Fall back on another, or else retire the schedule.
function declare_schedule.review(id, schedule)
  if not declare_schedule.refresh(id, schedule) then
    ticks.unlist(id, schedule)
    schedules.retire(schedule)
  end
  schedules.save(id, schedule)
end

-- A worker that has joined declares these `lines`. If Redis has no such schedule, ticks after
-- `since` count as missed.
function declare_schedule.by_worker(lines, since)
  local declared = text.fields(lines)
  local id, schedule = schedules.place_of(declared)
  if not schedule then
    schedule, declared.last_tick = declared, since
  end
  if declare_schedule.refresh(id, schedule) then
    if schedule.problem and not schedule.paused then -- This worker may be what it lacked.
      ticks.list_and_wake(id, schedule, schedule.next_tick)
    end
    schedules.remember(schedule)
    schedules.save(id, schedule)
  end
end

return declare_schedule
