-- Turning calls into tasks. A call is five strings: id, lane, payload, options as lines of
-- "name value", and the ids of its parents.
local accounts = require("accounts")
local counters = require("counters")
local dependencies = require("dependencies")
local lanes = require("lanes")
local ns = require("ns")
local states = require("states")
local tasks = require("tasks")
local text = require("text")

-- Long enough for the rest of a batch to name a call that met a held unique key. The rest of a
-- batch of follow-ups may have to wait for a worker.
local ALIAS_MS, FOLLOWUP_ALIAS_MS = 5 * 60 * 1000, 7 * 24 * 3600 * 1000

local PAYLOAD = ns.key("payload", "")

local calls = { WIDTH = 5 }

local parse_options = text.memo(function(lines)
  local options = text.fields(lines)
  for name, value in pairs(options) do
    options[name] = tasks.NUMERIC[name] and tonumber(value) or value
  end
  if options.delay_ms then
    options.not_before = math.max(options.not_before or 0, ns.now + tonumber(options.delay_ms))
    options.delay_ms = nil
  end
  return options
end)

-- Create the task for the call at `list[at]`, linking parents until the effort reaches `limit`.
-- `origin` is the task that it follows up, if any. Returns the id of the task that stands for it.
function calls.create(list, at, limit, origin)
  local id, lane, payload, lines, after = unpack(list, at, at + calls.WIDTH - 1)
  local options = parse_options(lines)
  ns.effort = ns.effort + 1
  if tasks.load(id) then
    return id
  end
  local holder = options.unique and states.holder(options.unique)
  if holder then
    redis.call("SET", ns.key("alias", id), holder, "PX", origin and FOLLOWUP_ALIAS_MS or ALIAS_MS)
    return holder
  end

  local task = tasks.new(id)
  for name, value in pairs(options) do
    task[name] = value
  end
  task.lane, task.serial, task.enqueued_at = lane, ns.ticket(), ns.now
  redis.call("SET", PAYLOAD .. id, payload)
  counters.queue(lanes.parse(lane).queue, "enqueued")
  states.hold_unique(task)
  if origin then
    task.origin, task.accounts, task.holding = origin.id, accounts.bequest(origin), "1"
    accounts.hold(task)
  end
  if after == "" then
    states.place(task)
  else
    task.has_parents, task.awaiting, task.holding = "1", "1", "1"
    states.place(task)
    dependencies.begin(task, after, limit)
  end
  return id
end

-- Create a step's worth of a completed task's follow-ups. Returns whether all now exist.
function calls.create_staged(origin, limit)
  local key, bytes = ns.key("staged", origin.id), 0
  while ns.effort < limit and bytes < ns.STEP_BYTES do
    local call = redis.call("LRANGE", key, 0, calls.WIDTH - 1)
    if #call == 0 then
      origin.spawning = nil
      return true
    end
    local stored = tasks.load(call[1])
    if stored and stored.erasing then
      break -- Its id is free only after the last step of that.
    end
    redis.call("LTRIM", key, calls.WIDTH, -1)
    calls.create(call, 1, limit, origin)
    bytes = bytes + #call[3] + #call[5]
  end
  ns.effort = math.max(ns.effort, limit)
  return false
end

return calls
