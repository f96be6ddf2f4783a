-- Declare a schedule and, if a tick is given, enqueue its task once for the whole fleet.
--
-- The hash `schedules` holds "name value" lines: the declaration, `last_tick`, `last_task`, and
-- `forget_at`, when it goes if no worker declares it any more.
--
-- ARGV: name, declaration, milliseconds to remember it; then, to fire, the tick and a call
-- Reply: {now, last tick, "fired" | "skipped" | "idle"}
local calls = require("calls")
local counters = require("counters")
local events = require("events")
local lanes = require("lanes")
local ns = require("ns")
local tasks = require("tasks")
local text = require("text")

local KEY = ns.key("schedules")
local name, declaration, remember_ms, tick = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local CALL_AT = 5

local function forget_undeclared()
  local all = redis.call("HGETALL", KEY)
  for i = 1, #all, 2 do
    if tonumber(text.fields(all[i + 1]).forget_at) < ns.now then
      redis.call("HDEL", KEY, all[i])
    end
  end
end

local function fire(schedule, overlap)
  local previous = schedule.last_task and tasks.load(schedule.last_task)
  local queue = lanes.parse(ARGV[CALL_AT + 1]).queue
  schedule.last_tick = tick
  if previous and not tasks.FINISHED[previous.state] and not overlap then
    events.emit("tick_skipped", name, { task = previous.id })
    counters.queue(queue, "ticks skipped")
    return "skipped"
  end
  schedule.last_task = calls.create(ARGV, CALL_AT, ns.STEP)
  counters.queue(queue, "ticks fired")
  return "fired"
end

return ns.write(function()
  if not tick then
    forget_undeclared()
  end
  local stored = redis.call("HGET", KEY, name) or ""
  local schedule, verdict = text.fields(stored), "idle"
  local declared = text.fields(declaration)
  -- A new timetable starts now: it has missed nothing. Only a declaration changes it, so that old
  -- and new workers side by side do not keep restarting it.
  if not schedule.last_tick or (not tick and schedule.timetable ~= declared.timetable) then
    schedule.last_tick = ns.now
  end
  if tick and tick > tonumber(schedule.last_tick) and tick <= ns.now then
    verdict = fire(schedule, declared.overlap == "1")
  end
  local lines = {
    tick and string.match(stored, "^(.-)\nlast_tick ") or declaration,
    "last_tick " .. text.int(schedule.last_tick),
    "forget_at " .. text.int(ns.now + remember_ms),
    schedule.last_task and "last_task " .. schedule.last_task,
  }
  redis.call("HSET", KEY, name, table.concat(lines, "\n"))
  return { ns.now, tonumber(schedule.last_tick), verdict }
end)
