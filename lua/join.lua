-- Register a worker, and publish what its app declares. The newest declaration of a name wins.
--
-- ARGV: worker, lease_ms, queues, handlers, slots, retention as "name value" lines; then kind
--   ("handler" or "resource"), name and text of each declaration
-- Reply: "ok"
local blockers = require("blockers")
local events = require("events")
local ns = require("ns")
local text = require("text")
local workers = require("workers")

local worker_id, lease_ms, queues, handlers, slots, retention = unpack(ARGV, 1, 6)

local function declare(kind, name, value)
  local is_pattern = string.find(name, "*", 1, true)
  local hash = kind == "handler" and "handlers" or is_pattern and "resource_patterns" or "resources"
  if kind == "resource" and redis.call("HGET", ns.key(hash), name) ~= value then
    blockers.doubt_limits()
  end
  redis.call("HSET", ns.key(hash), name, value)
end

return ns.write(function()
  local worker = workers.load(worker_id)
  if not worker then
    worker = workers.new(worker_id)
    worker.joined_at, worker.busy = ns.now, 0
    ns.ticket() -- So that the format is stored with the first data.
    events.emit("worker_joined", worker_id)
  end
  worker.lease_ms, worker.slots = tonumber(lease_ms), slots
  worker.queues, worker.handlers = queues, handlers
  redis.call("ZADD", workers.KEY, ns.now + worker.lease_ms, worker_id)
  for at = 7, #ARGV, 3 do
    declare(unpack(ARGV, at, at + 2))
  end
  for name, value in pairs(text.fields(retention)) do
    redis.call("HSET", ns.META, name, value)
  end
  -- Reapers sleep until the first deadline that they know of, and this one may be earlier.
  ns.hint("workers", "joined")
  return "ok"
end)
