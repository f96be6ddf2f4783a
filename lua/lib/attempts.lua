-- The beginning of an attempt, and its lease.
local breakers = require("breakers")
local counters = require("counters")
local indexes = require("indexes")
local lanes = require("lanes")
local limits = require("limits")
local ns = require("ns")
local states = require("states")
local text = require("text")

local HEARTBEAT = ns.key("heartbeat", "")
local NOW = text.int(ns.now)

local attempts = {}

function attempts.renew(task)
  redis.call("SET", HEARTBEAT .. task.id, NOW, "PX", text.int(task.lease_ms))
  indexes.enter(task, "running", ns.now + task.lease_ms)
end

-- Begin an attempt of a task that has been taken out of its lane.
function attempts.open(task, lane, claim)
  states.set(task, "claimed")
  if task.attempt > 0 then
    task.last_update, task.progress, task.progress_at = nil, nil, nil
  end
  task.attempt, task.claimed_at = task.attempt + 1, ns.now
  task.token, task.claim_ticket = claim.token, claim.ticket
  if task.lease_ms ~= claim.lease_ms then -- The usual one is a default, and takes no field.
    task.lease_ms = claim.lease_ms
  end
  attempts.renew(task)
  for i = 1, #lane.needs do
    local need = lane.needs[i]
    limits.take(need, task.id)
    if breakers.state(need) == "probing" then
      breakers.begin_probe(need, task)
    end
  end
  counters.observe(lane.queue, "wait", ns.now - (task.ready_at or task.enqueued_at))
end

-- The attempt is alive. Returns when a breaker that it probes wants to hear so again.
function attempts.vouch(task)
  local needs, soonest = lanes.parse(task.lane).needs, nil
  for i = 1, #needs do
    local at = breakers.alive(needs[i], task.id)
    soonest = at and math.min(at, soonest or at) or soonest
  end
  return soonest
end

return attempts
