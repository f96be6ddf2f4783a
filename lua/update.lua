-- A write from inside an attempt, fenced by its claim.
--
-- ARGV: id, token, and one of
--   "checkpoint", value, number
--   "progress", message
--   "healthy", resource
--   "spend", amount, number
--   "output", the newest bytes, the size of the attempt's whole output
--   The numbers of checkpoints and spends rise within an attempt, which exposes a repeat.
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

local function is_new(task)
  if number <= (task.last_update or 0) then
    return false
  end
  task.last_update = number
  return true
end

function updates.checkpoint(task)
  if is_new(task) then
    redis.call("SET", ns.key("checkpoint", id), value)
  end
end

function updates.progress(task)
  task.progress, task.progress_at = value, ns.now
end

function updates.healthy(task)
  breakers.healthy(value, task)
end

function updates.spend(task)
  if not is_new(task) then
    return
  end
  local millionths = math.min(math.floor(value * 1e6 + 0.5), 2 ^ 53)
  counters.queue(lanes.parse(task.lane).queue, "spent_millionths", millionths)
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
