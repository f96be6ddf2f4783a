-- Stored schedules. Each has lines, and a packed call that the Lua never reads.
-- docs/contributing/storage.md explains the lines, and scheduling/ticks.lua knows when each
-- schedule is due.
--
-- Schedules in code are in `schedules` and `schedule_calls`, which release 1.1 shares. Those made
-- at run time have the line `is_put`, and keys of their own, since that release reads its keys
-- whole and removes what no worker declares.
--
-- A schedule's id is its name. One in code takes another of its declared `ids` if a different
-- schedule has that. Releases before 2.0 know only the name as an id.
local hashes = require("storage.hashes")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tx = require("storage.transaction")

local IN_CODE = { lines = "schedules", calls = "schedule_calls" }
local PUT = { lines = "put_schedules", calls = "put_schedule_calls" }
-- Has "ID HANDLER TENANT" for each schedule that was put, so that a search reads no lines.
local ENTRIES = "put_schedule_names"

-- A schedule in code is forgotten this long after a tick that no worker has taken.
local REMEMBER_MS = 30 * 24 * 3600 * 1000
local WHILE_PAUSED_MS = 1000 * REMEMBER_MS
-- Whenever schedules are declared, this many are checked, so forgotten ones never pile up.
local SAMPLE = 4 * tx.SLICE

local schedules = {}

local function keys_of(schedule)
  return schedule.is_put and PUT or IN_CODE
end

local function parse(lines)
  local schedule = text.fields(lines or "")
  return (schedule.is_put or (tonumber(schedule.forget_at) or 0) >= tx.now) and schedule or nil
end

function schedules.find(id)
  return parse(hashes.get(PUT.lines, id) or hashes.get(IN_CODE.lines, id))
end

-- Every schedule in code, by id, without this call's changes.
function schedules.in_code()
  local found = {}
  for id, lines in pairs(hashes.all(IN_CODE.lines)) do
    found[id] = parse(lines)
  end
  return found
end

function schedules.save(id, schedule)
  schedule.created_at = schedule.created_at or tx.now
  hashes.set(keys_of(schedule).lines, id, text.lines(schedule))
end

function schedules.call(id, schedule)
  return hashes.get(keys_of(schedule).calls, id)
end

function schedules.set_call(id, schedule, call)
  if schedules.call(id, schedule) ~= call then
    hashes.set(keys_of(schedule).calls, id, call)
  end
end

local function entry_of(id, schedule)
  return id .. " " .. schedule.handler .. " " .. (schedule.tenant or "")
end

-- Returns the id, and the tenant or "".
function schedules.parse_entry(entry)
  return string.match(entry, "^([^ ]+) [^ ]+ (.*)$")
end

-- "!" sorts just after the space that ends an id, and no later than any character of a name.
function schedules.entries_after(id, count)
  local start = id == "" and "-" or "[" .. id .. "!"
  return tx.read("ZRANGEBYLEX", ENTRIES, start, "+", "LIMIT", 0, count)
end

-- Store a schedule that is made at run time.
function schedules.add(id, schedule, call)
  schedules.save(id, schedule)
  hashes.set(PUT.calls, id, call)
  sorted_sets.add(ENTRIES, entry_of(id, schedule), 0)
end

function schedules.remove(id, schedule)
  hashes.set(keys_of(schedule).lines, id, nil)
  hashes.set(keys_of(schedule).calls, id, nil)
  if schedule.is_put then
    sorted_sets.remove(ENTRIES, entry_of(id, schedule))
  end
end

-- Put off the forgetting of a schedule in code.
function schedules.remember(schedule)
  if not schedule.is_put then
    local span_ms = schedule.paused and WHILE_PAUSED_MS or REMEMBER_MS
    schedule.forget_at = math.max(schedule.next_tick or 0, tx.now) + span_ms
  end
end

-- Mark a schedule that no app declares any more. Its last tick is kept, in case of a rollback. A
-- worker of any release that declares it again moves `forget_at`, which ends the retirement.
function schedules.retire(schedule)
  if schedule.paused and not schedules.is_retired(schedule) then
    schedule.forget_at = tx.now + REMEMBER_MS
  end
  schedule.retired_with = schedule.forget_at
end

function schedules.is_retired(schedule)
  return not schedule.is_put and schedule.retired_with == schedule.forget_at
end

-- The schedule's app. Nil if an earlier release made the schedule, or has changed its handler.
function schedules.app_of(schedule)
  return schedule.app_handler == schedule.handler and schedule.app or nil
end

-- Is the stored schedule the declared one? Two apps' handlers differ if their queues do.
function schedules.is_same(id, schedule, declared)
  local app, queue = schedules.app_of(schedule), schedule.queue
  return not schedule.is_put
    and (schedule.name or id) == declared.name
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

function schedules.forget_undeclared()
  local sample = tx.read("HRANDFIELD", IN_CODE.lines, SAMPLE, "WITHVALUES") or {}
  for i = 1, #sample, 2 do
    if not parse(sample[i + 1]) then
      schedules.remove(sample[i], {})
    end
  end
end

return schedules
