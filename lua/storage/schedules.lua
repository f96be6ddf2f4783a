-- Stored schedules. The hash `schedules` has lines for each: what was declared, `last_tick`,
-- `last_task`, and `forget_at`, when it is removed unless a worker declares it again.
-- `schedule_calls` has the call that each enqueues, so that a person can run it without the app's
-- code.
--
-- A schedule's id is its name, unless another handler's schedule has that. Its declaration lists
-- the `ids` that it may take. Releases before 2.0 know only the name as an id.
local hashes = require("storage.hashes")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

-- Whenever a schedule is declared, this many others are checked, so expired ones never pile up.
local SAMPLE = 4

local schedules = {}

local function parse(lines)
  local schedule = text.fields(lines or "")
  return (tonumber(schedule.forget_at) or 0) >= tx.now and schedule or nil
end

function schedules.find(id)
  return parse(hashes.get("schedules", id))
end

-- Every schedule by id, without this call's changes.
function schedules.all()
  local found = {}
  for id, lines in pairs(hashes.all("schedules")) do
    found[id] = parse(lines)
  end
  return found
end

function schedules.save(id, schedule)
  hashes.set("schedules", id, text.lines(schedule))
end

-- Mark a schedule that no app declares any more. Its last tick is kept, in case of a rollback. A
-- worker of any release that declares it again moves `forget_at`, which ends the retirement.
function schedules.retire(id, schedule)
  schedule.retired_with = schedule.forget_at
  schedules.save(id, schedule)
end

function schedules.is_retired(schedule)
  return schedule.retired_with == schedule.forget_at
end

-- The schedule's app. Nil if an earlier release made the schedule, or has changed its handler.
function schedules.app_of(schedule)
  return schedule.app_handler == schedule.handler and schedule.app or nil
end

-- Is the stored schedule the declared one? Two apps' handlers differ if their queues do.
function schedules.is_same(id, schedule, declared)
  local app, queue = schedules.app_of(schedule), schedule.queue
  return (schedule.name or id) == declared.name
    and schedule.handler == declared.handler
    and (
      not app
      or app == declared.app
      or queue == declared.queue
      or queue == ""
      or declared.queue == ""
    )
end

-- The id for a declared schedule, and the stored schedule if there is one.
function schedules.place_of(declared)
  local ids, free = text.words(declared.ids), nil
  for _, id in ipairs(ids) do
    local schedule = schedules.find(id)
    if schedule and schedules.is_same(id, schedule, declared) then
      return id, schedule
    end
    free = free or (not schedule or schedules.is_retired(schedule)) and id
  end
  return free or ids[#ids]
end

-- Update a schedule from its declared `lines` and `call`. If its timetable has changed, ticks
-- before `since` do not count as missed.
function schedules.declare(id, schedule, lines, call, since)
  local timetable = schedule.timetable
  text.fields(lines, schedule)
  if schedule.timetable ~= timetable then
    schedule.last_tick = math.max(tonumber(schedule.last_tick) or 0, since)
  end
  schedule.retired_with = nil
  hashes.set("schedule_calls", id, call)
end

function schedules.is_running(schedule)
  local last = schedule.last_task and tasks.load(schedule.last_task)
  return last and not tasks.FINISHED[last.state]
end

function schedules.forget_undeclared()
  local sample = tx.read("HRANDFIELD", "schedules", SAMPLE, "WITHVALUES") or {}
  for i = 1, #sample, 2 do
    if tonumber(text.fields(sample[i + 1]).forget_at) < tx.now then
      hashes.set("schedules", sample[i], nil)
      hashes.set("schedule_calls", sample[i], nil)
    end
  end
end

return schedules
