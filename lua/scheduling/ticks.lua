-- When schedules are due, so that one which is not due costs nothing.
--
--   schedule_looks          "ID QUEUE", by when a worker should next look at the schedule
--   schedule_ticks:QUEUE    ids, by each one's first unfired tick
--   schedule_queues         the queues that have such a key
--
-- A look is due at the tick, unless the tick is unknown or could not be fired. Only Python can read
-- a timetable, so callers pass the ticks in. These functions change a schedule's `listed_in`,
-- `next_tick` and `revision`, and the caller then saves it.
local digits = require("storage.digits")
local hints = require("storage.hints")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local LOOKS, QUEUES = "schedule_looks", "schedule_queues"

-- A tick that is still unfired after OVERDUE_MS is overdue. Python has the same figure.
local ticks = { OVERDUE_MS = 10000 }

local function key_of(queue)
  return "schedule_ticks:" .. queue
end

-- A schedule in code that names its handler only by name has no queue of its own.
local function queue_of(schedule)
  return schedule.queue ~= "" and schedule.queue or "default"
end

function ticks.drop(id, queue)
  sorted_sets.remove(LOOKS, id .. " " .. queue)
  sorted_sets.remove(key_of(queue), id)
  if not sorted_sets.first(key_of(queue)) then
    sets.remove(QUEUES, queue)
  end
end

function ticks.unlist(id, schedule)
  if schedule.listed_in then
    ticks.drop(id, schedule.listed_in)
  end
  schedule.listed_in, schedule.next_tick, schedule.revision = nil, nil, nil
end

-- `tick` is nil if it is unknown. The new `revision` voids the looks that workers have under way.
function ticks.list(id, schedule, tick, look_at)
  local queue = queue_of(schedule)
  if not tick or schedule.listed_in ~= queue then
    ticks.unlist(id, schedule)
  end
  schedule.listed_in, schedule.next_tick, schedule.revision = queue, tick, tx.ticket()
  sorted_sets.add(LOOKS, id .. " " .. queue, look_at)
  if tick then
    sorted_sets.add(key_of(queue), id, tick)
    sets.add(QUEUES, queue)
  end
end

-- When the next look is due, or infinity.
function ticks.next_look()
  return (select(2, sorted_sets.first(LOOKS)))
end

-- Like `list`, for a change that workers do not expect. They may be asleep until a later look.
function ticks.list_and_wake(id, schedule, tick)
  local look_at = tonumber(tick) or tx.now
  if look_at < ticks.next_look() then
    hints.add("workers", "schedules")
  end
  ticks.list(id, schedule, tick, look_at)
end

-- One slice of the due looks, each as { id, queue }. `pick` is a random number that chooses the
-- slice, so that workers which wake together do different work.
function ticks.due(pick)
  local count, due = tx.read("ZCOUNT", LOOKS, "-inf", digits[tx.now]), {}
  if count > 0 then
    local first = pick % math.ceil(count / tx.SLICE) * tx.SLICE
    local last = math.min(first + tx.SLICE, count) - 1
    for i, member in ipairs(tx.read("ZRANGE", LOOKS, digits[first], digits[last])) do
      due[i] = { string.match(member, "^([^ ]+) (.*)$") }
    end
  end
  return due
end

-- For each queue that has any, how many schedules have an unfired tick at or before `at`.
function ticks.count_by_queue(at)
  local counts = {}
  for _, queue in ipairs(sets.members(QUEUES)) do
    local count = tx.read("ZCOUNT", key_of(queue), "-inf", digits[at])
    counts[queue] = count > 0 and count or nil
  end
  return counts
end

return ticks
