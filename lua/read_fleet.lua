-- Read the fleet's counts, metrics and workers. The cost does not depend on the number of tasks.
--
-- Reply: {now, counts, metrics, paused queues, queue labels, resource labels, tasks that wait for
--   approval, {worker, deadline, lease_ms, joined_at, slots, busy, queues, handlers}...}
local indexes = require("indexes")
local ns = require("ns")
local workers = require("workers")

local function live_workers()
  local rows = {}
  for _, id in ipairs(workers.live()) do
    local w = workers.load(id)
    if w then
      local deadline = redis.call("ZSCORE", workers.KEY, id)
      rows[#rows + 1] =
        { id, deadline, w.lease_ms, w.joined_at, w.slots, w.busy, w.queues, w.handlers }
    end
  end
  return rows
end

return ns.read(function()
  return {
    ns.now,
    redis.call("HGETALL", ns.key("counts")),
    redis.call("HGETALL", ns.key("metrics")),
    redis.call("SMEMBERS", ns.key("paused")),
    redis.call("SMEMBERS", ns.key("labels", "queue")),
    redis.call("SMEMBERS", ns.key("labels", "resource")),
    redis.call("ZCARD", indexes.key("unapproved")),
    live_workers(),
  }
end)
