-- A write from inside an attempt, fenced by its claim.
--
-- ARGV: id, token, and one of
--   "checkpoint", value
--   "progress", message
--   "healthy", resource
--   "spend", amount, its number within the attempt (from 1, so that a repeat is not charged)
--   "output", the newest bytes, the size of the attempt's whole output
-- Reply: "ok" | "refused": the claim is over, perhaps because this spend passed a budget
local accounts = require("accounts")
local breakers = require("breakers")
local counters = require("counters")
local lanes = require("lanes")
local ns = require("ns")
local settle = require("settle")
local states = require("states")
local tasks = require("tasks")
local text = require("text")

local MAX_OUTPUT_BYTES = 256 * 1024
local OUTPUTS_KEPT = 5

local id, token, kind, value, number = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])

local updates = {}

function updates.checkpoint(task)
  redis.call("SET", ns.key("checkpoint", id), value)
  task.has_checkpoint = "1"
end

function updates.progress(task)
  task.progress, task.progress_at = value, ns.now
end

function updates.healthy(task)
  breakers.healthy(value, task)
end

function updates.spend(task)
  if number <= (task.spends or 0) then
    return
  end
  task.spends = number
  counters.queue(lanes.parse(task.lane).queue, "spent_millionths", math.floor(value * 1e6 + 0.5))
  local passed = accounts.spend(task, value)
  if passed then
    task.failures, task.error_kind = task.failures + 1, nil
    states.revoke(task, "error", "failed", "budget_exceeded", passed)
    settle.recent()
  end
end

-- The hash holds "<attempt>", the tail of that attempt's output, and "<attempt> size".
function updates.output(task)
  local key, field = ns.key("output", id), text.int(task.attempt)
  local stored = redis.call("HMGET", key, field, field .. " size")
  local fresh = number - (tonumber(stored[2]) or 0)
  if fresh <= 0 then
    return
  end
  -- After a gap, what came before it would not join up.
  local tail = fresh > #value and value or (stored[1] or "") .. string.sub(value, -fresh)
  redis.call("HSET", key, field, string.sub(tail, -MAX_OUTPUT_BYTES), field .. " size", number)
  if not stored[1] then
    for _, name in ipairs(redis.call("HKEYS", key)) do
      if tonumber(string.match(name, "^%d+")) <= task.attempt - OUTPUTS_KEPT then
        redis.call("HDEL", key, name)
      end
    end
  end
end

return ns.write(function()
  local task = tasks.claimed_by(id, token)
  if not task or task.revoked then
    return "refused"
  end
  if task.state == "claimed" then
    states.set(task, "in_progress")
  end
  updates[kind](task)
  return task.revoked and "refused" or "ok"
end)
