-- Fire the ticks that a worker has found due, each once for the whole fleet.
--
-- Arguments, for each schedule from find_due_schedules.lua:
--   its id, and the `revision` that the worker read. If that has changed, the rest is ignored
--   the tick to fire, or ""
--   its first tick that is then unfired
--   why it cannot fire, or ""
--   the tick's call, or five times ""
-- Reply: the ids of the schedules that have a new problem
local counters = require("storage.counters")
local create = require("transitions.create")
local entry_point = require("entry_point")
local events = require("storage.events")
local key_seeds = require("storage.key_seeds")
local names = require("storage.names")
local run_schedule = require("transitions.run_schedule")
local schedules = require("storage.schedules")
local ticks = require("scheduling.ticks")
local tx = require("storage.transaction")

local CALL_AT, RETRY_MS = 5, 10000
local WIDTH = CALL_AT + create.CALL_WIDTH

local function fire(id, schedule, tick, call)
  local sums = counters.of(names.lanes[call[2]].queue)
  schedule.last_tick = tick
  call[4] = call[4] .. key_seeds.line_for_tick(id, schedule, tick)
  local obstacle = run_schedule(schedule, call)
  if obstacle then
    local task = obstacle == "unfinished" and schedule.last_task
    events.emit("tick_skipped", id, { task = task, tenant = schedule.tenant })
  end
  counters.add(sums, obstacle and "ticks skipped" or "ticks fired", 1)
end

local function advance(id, schedule, tick, next_tick, problem, ...)
  -- A worker of release 1.1 may have fired this tick. It moves `last_tick`, but not `revision`.
  if tick ~= "" and tonumber(tick) > tonumber(schedule.last_tick) then
    fire(id, schedule, tick, { ... })
  end
  schedule.problem = problem ~= "" and problem or nil
  ticks.list(id, schedule, next_tick, schedule.problem and tx.now + RETRY_MS or next_tick)
  if not schedule.problem then
    schedules.remember(schedule)
  end
  schedules.save(id, schedule)
end

return entry_point.write(function(args)
  local troubled = {}
  for at = 1, #args, WIDTH do
    local id, revision = args[at], args[at + 1]
    local schedule = schedules.find(id)
    if schedule and schedule.revision == revision then
      local known_problem = schedule.problem
      advance(id, schedule, unpack(args, at + 2, at + WIDTH - 1))
      troubled[#troubled + 1] = schedule.problem and schedule.problem ~= known_problem and id or nil
    end
  end
  return troubled
end)
