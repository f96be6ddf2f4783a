-- The moves between states. Every wait goes through `place`, and every ending through `finish`.
local backlog = require("backlog")
local counters = require("counters")
local events = require("events")
local indexes = require("indexes")
local lanes = require("lanes")
local ns = require("ns")
local tasks = require("tasks")

local UNIQUE = ns.key("unique")

local states = {}
local earliest_gate

function states.set(task, state)
  counters.move(lanes.parse(task.lane).queue, task.state, state)
  task.state = state
end

function states.announce(kind, task, details)
  local lane = lanes.parse(task.lane)
  details = details or {}
  details.queue, details.name = lane.queue, lane.name
  events.emit(kind, task.id, details)
end

local function wait(task, index, score)
  states.set(task, "pending")
  indexes.enter(task, index, score)
end

-- When both its date gate and its backoff have passed.
function states.due(task)
  local gate, backoff = task.not_before or 0, task.due_at or 0
  return gate > backoff and gate or backoff
end

-- Put a task that is in no index where it belongs.
function states.place(task)
  if tasks.FINISHED[task.state] then
    return indexes.enter(task, task.state, task.finished_at)
  end
  local due = states.due(task)
  if task.awaiting then
    wait(task, "blocked", ns.now)
  elseif task.approval then
    wait(task, "unapproved", ns.now)
    states.announce("approval_needed", task)
  elseif due > ns.now then
    wait(task, "gated", due)
    earliest_gate = math.min(earliest_gate or due, due)
  else
    local ticket = task.state and ns.ticket() or task.serial -- A new task has just drawn one.
    states.set(task, "ready")
    task.ready_at = task.enqueued_at ~= ns.now and ns.now or nil
    lanes.push(lanes.parse(task.lane), task.id, ticket)
  end
end

-- Move a task whose conditions changed. One with an open attempt moves when that ends, so that
-- attempts never overlap.
function states.replace(task)
  if task.index ~= "running" then
    indexes.leave(task)
    states.place(task)
  end
end

function states.notify_children(task)
  if task.has_children then
    task.notify_from = 0
    backlog.add(task.id)
  end
end

-- The unfinished task that holds a unique key.
function states.holder(key)
  local id = redis.call("HGET", UNIQUE, key)
  local task = id and tasks.load(id)
  return task and task.unique == key and not tasks.FINISHED[task.state] and id or nil
end

function states.hold_unique(task)
  if task.unique then
    redis.call("HSET", UNIQUE, task.unique, task.id)
  end
end

function states.finish(task, state, reason, cause)
  if task.index ~= "running" then
    indexes.leave(task)
  end
  states.set(task, state)
  task.finished_at = ns.now
  if reason then
    task.reason, task.cause = reason, cause
  end
  if not task.index then
    states.place(task)
  end
  if task.unique then
    redis.call("HDEL", UNIQUE, task.unique)
  end
  if task.watched then
    ns.hint("results", task.id)
  end
  states.notify_children(task)
  if reason then
    counters.queue(lanes.parse(task.lane).queue, "failures " .. reason)
    if reason == "dependency_failed" then
      events.cascade(cause)
    else
      states.announce("task_failed", task, { reason = reason, error = task.error_kind })
    end
  end
end

-- End a task from outside. An open attempt keeps its slots until it stops, but writes no more.
function states.revoke(task, outcome, state, reason, cause)
  if task.index == "running" and not task.revoked then
    task.revoked = outcome
    ns.hint("workers", "revoked " .. tasks.worker(task))
  end
  states.finish(task, state, reason, cause)
end

function states.revive(task)
  task.finished_at, task.reason, task.cause, task.due_at = nil, nil, nil, nil
  task.expired, task.error_kind, task.failed_parent = nil, nil, nil
  states.set(task, "pending")
  states.hold_unique(task)
  states.replace(task)
  states.notify_children(task)
end

ns.on_commit(function()
  -- Idle workers sleep until the first gate that they know of.
  if earliest_gate and earliest_gate <= indexes.earliest(indexes.key("gated")) then
    ns.hint("workers", "timer")
  end
end)

return states
