-- Read whole tasks, as many of the ids as fit in a step.
--
-- ARGV: ids
-- Reply: for each id read, {} or {id, fields, payload, result, checkpoint, history, notes, parents,
--   waits, time of the last heartbeat}. A wait is {kind, subject, until}.
local breakers = require("breakers")
local lanes = require("lanes")
local limits = require("limits")
local ns = require("ns")
local tasks = require("tasks")
local text = require("text")
local workers = require("workers")

local MAX_PARENT_WAITS = 10

local function pending_waits(task)
  local waits = {}
  if task.awaiting then
    for _, id in ipairs(redis.call("SRANDMEMBER", ns.key("awaited", task.id), MAX_PARENT_WAITS)) do
      waits[#waits + 1] = { "parent", id }
    end
  end
  waits[#waits + 1] = task.index == "running" and { "stopping", tasks.worker(task) } or nil
  waits[#waits + 1] = task.approval and { "approval", "" } or nil
  waits[#waits + 1] = (task.not_before or 0) > ns.now and { "date", "", task.not_before } or nil
  if (task.due_at or 0) > ns.now then
    waits[#waits + 1] =
      { task.error_kind == "deferred" and "deferral" or "backoff", "", task.due_at }
  end
  return waits
end

local lane_waits = text.memo(function(id)
  local lane, waits = lanes.parse(id), {}
  if redis.call("SISMEMBER", ns.key("paused"), lane.queue) == 1 then
    waits[#waits + 1] = { "paused", lane.queue }
  end
  for _, need in ipairs(lane.needs) do
    local state, breaker, open_until = breakers.state(need)
    if state == "open" or (state == "probing" and breaker.probe) then
      waits[#waits + 1] = { "breaker", need, open_until }
    end
    local limit, free_at = limits.reached(need)
    waits[#waits + 1] = limit and { limit, need, free_at }
  end
  if not workers.serve(lane.queue, lane.name) then
    waits[#waits + 1] = { "no_worker", lane.name }
  end
  waits[1] = waits[1] or { "slot", lane.queue }
  return waits
end)

local function waits_of(task)
  if task.state ~= "pending" and task.state ~= "ready" then
    return {}
  end
  local waits = pending_waits(task)
  -- A gate that is due opens with the next claim, so what counts is the lane.
  return (#waits > 0 or task.awaiting) and waits or lane_waits(task.lane)
end

local function flatten(task)
  local flat = {}
  for _, fields in ipairs({ tasks.DEFAULTS, task }) do
    for name, value in pairs(fields) do
      flat[#flat + 1] = name
      flat[#flat + 1] = value
    end
  end
  return flat
end

local function size(strings)
  local bytes = 0
  for _, value in ipairs(strings) do
    bytes = bytes + #value + 200 -- Many short strings are work too.
  end
  return bytes
end

local function read(task)
  local id = task.id
  local values =
    redis.call("MGET", ns.key("payload", id), ns.key("result", id), ns.key("checkpoint", id))
  local payload, result, checkpoint = values[1] or "", values[2] or "", values[3] or ""
  local history = task.has_history and redis.call("LRANGE", ns.key("history", id), 0, -1) or {}
  local notes = task.has_notes and redis.call("LRANGE", ns.key("notes", id), 0, -1) or {}
  local parents = task.has_parents and redis.call("ZRANGE", ns.key("parents", id), 0, -1) or {}
  local beat = task.index == "running" and redis.call("GET", ns.key("heartbeat", id))
  return {
    id,
    flatten(task),
    payload,
    result,
    checkpoint,
    history,
    notes,
    parents,
    waits_of(task),
    beat or "",
  },
    #payload + #result + #checkpoint + size(history) + size(notes) + size(parents)
end

return ns.read(function()
  local rows, total = {}, 0
  for i, id in ipairs(ARGV) do
    local task, bytes = tasks.find(id), 0
    rows[i] = {}
    if task then
      rows[i], bytes = read(task)
    end
    total = total + bytes
    if total >= ns.STEP_BYTES then
      break
    end
  end
  return rows
end)
