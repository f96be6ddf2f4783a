-- End the attempts, and drop the workers, whose heartbeats have stopped. This also keeps the
-- declarations in force up to date, since a worker of an earlier release does not.
--
-- Heartbeats also stop when Redis is away. So nothing is reaped until both the server and this
-- reaper's contact with it have been steady for one lease. This very call may have been delayed by
-- such a stall, so it reaps only what was already overdue when the reaper's previous call returned.
--
-- Arguments: when the previous call returned, for how many milliseconds contact has been steady,
--   and a random number below 1
-- Reply: now; orphans and lost_endings, lists of ids; next_in_ms, until the next deadline, if any
local backlog = require("scheduling.backlog")
local digits = require("storage.digits")
local end_attempt = require("transitions.end_attempt")
local entry_point = require("entry_point")
local events = require("storage.events")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local leases = require("storage.leases")
local lost = require("scheduling.lost")
local propagate = require("transitions.propagate")
local remove_worker = require("transitions.remove_worker")
local settle = require("transitions.settle")
local strings = require("storage.strings")
local text = require("storage.text")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")
local workers = require("storage.workers")

-- When the server last restarted or failed over, which a new run id shows. An ACL may hide that id.
local function server_steady_since()
  local info = redis.pcall("INFO", "server")
  local run_id = type(info) == "string" and string.match(info, "run_id:(%x+)")
  local known = hashes.get("meta", "run_id")
  if run_id and run_id ~= known then
    hashes.set("meta", "run_id", run_id)
    hashes.set("meta", "run_since", known and tx.now or 0)
  end
  return hashes.number("meta", "run_since") or 0
end

local function come_back_by(sweep, at)
  sweep.next_at = math.min(sweep.next_at, at)
end

local function in_grace(sweep, lease_ms)
  local ends = sweep.steady_since + lease_ms
  if ends > tx.now then
    come_back_by(sweep, ends)
  end
  return ends > tx.now
end

-- Call `reap` for a slice of a sorted set's overdue members. `reap` returns true if it removed one.
local function each_overdue(sweep, key, reap)
  local as_of, removed = digits[sweep.as_of], 0
  for _, member in ipairs(tx.read("ZRANGEBYSCORE", key, "-inf", as_of, "LIMIT", 0, tx.SLICE)) do
    removed = removed + (reap(sweep, member) and 1 or 0)
  end
  local after = tx.read("ZRANGEBYSCORE", key, "(" .. as_of, "+inf", "WITHSCORES", "LIMIT", 0, 1)
  come_back_by(sweep, removed == tx.SLICE and tx.now or tonumber(after[2]) or math.huge)
end

-- When a member of a sorted set of deadlines was last renewed.
local function renewed_at(key, member, lease_ms)
  return (tonumber(tx.read("ZSCORE", key, member)) or -math.huge) - lease_ms
end

-- Did a failover lose this attempt's ending? A worker renews all its open claims. So the attempt
-- had ended if the worker has renewed itself on the new server, or has left, without renewing it.
local function has_lost_ending(sweep, task, entry)
  local worker = tokens.claim_of(task).worker
  if renewed_at(indexes.keys.running, entry, task.lease_ms) > sweep.server_since then
    return false
  end
  return renewed_at(workers.DEADLINES, worker, task.lease_ms) > sweep.server_since
    or strings.get_expiring("left", worker)
end

local function reap_attempt(sweep, entry)
  local task = lost.task_at("running", entry)
  if not task then
    return true
  elseif leases.last_heartbeat(task.id) then
    come_back_by(sweep, tx.now + 5) -- The key outlives its deadline by a moment.
    return false
  elseif in_grace(sweep, task.lease_ms) then
    return false
  elseif has_lost_ending(sweep, task, entry) then
    end_attempt(task.id, task, "writes_lost", { outcome = "interrupted", uncharged = "1" })
    table.insert(sweep.lost_endings, task.id)
    return true
  end
  events.about_task("task_orphaned", task, { worker = tokens.claim_of(task).worker })
  -- The golden ratio spreads one random number evenly over the batch.
  sweep.jitter = (sweep.jitter + 0.618) % 1
  end_attempt(task.id, task, "", { outcome = "orphaned", jitter = sweep.jitter })
  table.insert(sweep.orphans, task.id)
  return true
end

local function reap_worker(sweep, id)
  local worker = workers.load(id)
  if worker and in_grace(sweep, worker.lease_ms) then
    return false
  end
  remove_worker(id, "worker_lost")
  sweep.has_removed_worker = true
  return true
end

return entry_point.write(function(args)
  local server_since = server_steady_since()
  local sweep = {
    as_of = math.min(tonumber(args[1]), tx.now),
    server_since = server_since,
    steady_since = math.max(server_since, tx.now - args[2]),
    jitter = tonumber(args[3]),
    orphans = {},
    lost_endings = {},
    next_at = math.huge,
  }
  each_overdue(sweep, workers.DEADLINES, reap_worker)
  if sweep.has_removed_worker or settle.is_due() then
    settle.now()
  end
  each_overdue(sweep, indexes.keys.running, reap_attempt)
  propagate.recent(backlog.FLEET, 1)
  return text.named({
    now = tx.now,
    orphans = sweep.orphans,
    lost_endings = sweep.lost_endings,
    next_in_ms = sweep.next_at < math.huge and math.max(sweep.next_at - tx.now, 0),
  })
end)
