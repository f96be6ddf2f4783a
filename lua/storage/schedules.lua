-- The hash `schedules` holds "name value" lines: the declaration, `last_tick`, `last_task`, and
-- `forget_at`, when it goes if no worker declares it any more. `schedule_calls` holds the call that
-- each one enqueues, so that a person can run it without its code.
--
-- A schedule's id is its name, unless another handler's schedule has that. Its declaration lists
-- the `ids` that it may take. Releases before 2.0 know only the name as an id.
local hashes = require("storage.hashes")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

-- Each declaration looks at a few others, so forgotten schedules never pile up.
local SAMPLE = 4

local schedules = {}

local function parse(lines)
  local schedule = text.fields(lines or "")
  return (tonumber(schedule.forget_at) or 0) >= tx.now and schedule or nil
end

function schedules.find(id)
  return parse(hashes.get("schedules", id))
end

-- By id, as they were before this call.
function schedules.all()
  local stored, found = tx.read("HGETALL", "schedules"), {}
  for i = 1, #stored, 2 do
    found[stored[i]] = parse(stored[i + 1])
  end
  return found
end

function schedules.save(id, schedule)
  hashes.set("schedules", id, text.lines(schedule))
end

-- No app declares it any more. Its last tick is kept, in case of a rollback. A worker of any
-- release that declares it again moves `forget_at`, and so ends the retirement.
function schedules.retire(id, schedule)
  schedule.retired_with = schedule.forget_at
  schedules.save(id, schedule)
end

function schedules.is_retired(schedule)
  return schedule.retired_with == schedule.forget_at
end

-- It is unknown if an earlier release made the schedule, or has given it another handler.
function schedules.app_of(schedule)
  return schedule.app_handler == schedule.handler and schedule.app or nil
end

-- Two apps' handlers of one name are different handlers if their queues differ.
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

-- The id of a declared schedule, and what is stored of it, if anything is.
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

-- Take a declaration's lines and call. A new timetable has missed nothing before `since`.
function schedules.declare(id, schedule, lines, call, since)
  local timetable = schedule.timetable
  text.fields(lines, schedule)
  if schedule.timetable ~= timetable then
    schedule.last_tick = math.max(tonumber(schedule.last_tick) or 0, since)
  end
  schedule.retired_with = nil
  hashes.set("schedule_calls", id, call)
end

-- Is its last task unfinished?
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
