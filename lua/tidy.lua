-- A step of housekeeping: open due gates, recheck limits, settle the backlog, apply retention.
--
-- Reply: 1 if there is more to do at once, else 0
local blockers = require("blockers")
local breakers = require("breakers")
local gates = require("gates")
local indexes = require("indexes")
local lost = require("lost")
local ns = require("ns")
local settle = require("settle")

local HOUR_MS = 3600 * 1000
-- Whoever waits for a result gets this long to read it, and a repeated enqueue to find its id.
local MIN_AGE_MS = 5 * 60 * 1000

local function oldest(index, age_ms, into)
  local cutoff = ns.now - math.max(age_ms, MIN_AGE_MS)
  local key = indexes.key(index)
  local found = redis.call("ZRANGEBYSCORE", key, "-inf", cutoff, "WITHSCORES", "LIMIT", 0, ns.STEP)
  for i = 1, #found, 2 do
    into[#into + 1] = { index = index, entry = found[i], at = tonumber(found[i + 1]) }
  end
  return into
end

local function expired()
  local policy = redis.call("HMGET", ns.META, "keep_completed_ms", "keep_failed_ms", "keep_count")
  local due = oldest("failed", tonumber(policy[2]) or 30 * 24 * HOUR_MS, {})
  local done = oldest("cancelled", 0, oldest("completed", 0, {}))
  if #done > 0 then
    local cutoff = ns.now - (tonumber(policy[1]) or 24 * HOUR_MS)
    local excess = redis.call("ZCARD", indexes.key("completed"))
      + redis.call("ZCARD", indexes.key("cancelled"))
      - (tonumber(policy[3]) or 100000)
    table.sort(done, function(a, b)
      return a.at < b.at or (a.at == b.at and a.entry < b.entry)
    end)
    for i = 1, math.min(#done, ns.STEP) do
      due[#due + 1] = (i <= excess or done[i].at <= cutoff) and done[i] or nil
    end
  end
  return due
end

return ns.write(function()
  gates.open_due()
  -- The backlog goes before retention: a task may be about to be linked as a parent.
  if blockers.recheck_limits() or settle.stored() then
    return 1
  end
  local due = expired()
  for i = 1, math.min(#due, ns.STEP) do
    local task = lost.task_at(due[i].index, due[i].entry)
    if task then
      settle.expire(task)
    end
  end
  local more = breakers.forget_idle() or #due > 0 or gates.next_due() <= ns.now
  return more and 1 or 0
end)
