-- End the attempts, and drop the workers, whose heartbeats have stopped.
--
-- Heartbeats also stop when Redis is away, so nothing is reaped until both the server and this
-- reaper's contact with it have been steady for one lease. This very call may have sat out such a
-- stall, so it reaps only what was overdue at the time that the reaper's last call returned.
--
-- ARGV: that time, milliseconds for which contact has been steady, a random number below 1
-- Reply: {now, ids of the orphans, milliseconds until the next deadline or -1}
local endings = require("endings")
local events = require("events")
local indexes = require("indexes")
local lost = require("lost")
local ns = require("ns")
local settle = require("settle")
local states = require("states")
local tasks = require("tasks")
local workers = require("workers")

local as_of = math.min(tonumber(ARGV[1]), ns.now)
local steady_ms, jitter = tonumber(ARGV[2]), tonumber(ARGV[3])
local next_at = math.huge

-- A new run id means a restart or a failover. An ACL may hide it.
local function server_steady_since()
  local info = redis.pcall("INFO", "server")
  local run_id = type(info) == "string" and string.match(info, "run_id:(%x+)")
  local known = redis.call("HMGET", ns.META, "run_id", "run_since")
  if run_id and run_id ~= known[1] then
    known[2] = known[1] and ns.now or 0
    redis.call("HSET", ns.META, "run_id", run_id, "run_since", known[2])
  end
  return tonumber(known[2]) or 0
end

local function in_grace(steady_since, lease_ms)
  local ends = steady_since + lease_ms
  if ends > ns.now then
    next_at = math.min(next_at, ends)
  end
  return ends > ns.now
end

local function note_next_deadline(key, overdue_handled)
  local after = redis.call("ZRANGEBYSCORE", key, as_of + 1, "+inf", "WITHSCORES", "LIMIT", 0, 1)
  next_at =
    math.min(next_at, overdue_handled == ns.STEP and ns.now or tonumber(after[2]) or next_at)
end

local function reap_attempts(steady_since)
  local orphans, handled = {}, 0
  for i, entry in ipairs(indexes.up_to("running", as_of, ns.STEP)) do
    local task = lost.task_at("running", entry)
    if not task then
      handled = handled + 1
    elseif redis.call("EXISTS", ns.key("heartbeat", task.id)) == 1 then
      next_at = math.min(next_at, ns.now + 5) -- The key outlives its deadline by a moment.
    elseif not in_grace(steady_since, task.lease_ms) then
      states.announce("task_orphaned", task, { worker = tasks.worker(task) })
      -- The golden ratio spreads one random number evenly over the batch.
      endings.close(task, { outcome = "orphaned", value = "", jitter = (jitter + i * 0.618) % 1 })
      orphans[#orphans + 1], handled = task.id, handled + 1
    end
  end
  note_next_deadline(indexes.key("running"), handled)
  return orphans
end

local function reap_workers(steady_since)
  local handled = 0
  local overdue = redis.call("ZRANGEBYSCORE", workers.KEY, "-inf", as_of, "LIMIT", 0, ns.STEP)
  for _, id in ipairs(overdue) do
    local worker = workers.load(id)
    if not (worker and in_grace(steady_since, worker.lease_ms)) then
      workers.remove(id)
      events.emit("worker_lost", id)
      handled = handled + 1
    end
  end
  note_next_deadline(workers.KEY, handled)
end

return ns.write(function()
  local steady_since = math.max(server_steady_since(), ns.now - steady_ms)
  local orphans = reap_attempts(steady_since)
  reap_workers(steady_since)
  settle.recent()
  return { ns.now, orphans, next_at < math.huge and math.max(next_at - ns.now, 0) or -1 }
end)
