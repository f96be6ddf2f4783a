-- An open attempt's lease is the expiring key `heartbeat:<id>`, and the task's entry in the index
-- `running`, scored by deadline.
--
-- Reads do not see these gathered writes. A call must not extend a lease and then release it.
local digits = require("storage.digits")
local indexes = require("storage.indexes")
local tx = require("storage.transaction")

local leases = {}

local RUNNING = indexes.keys.running

-- For each length of lease, the attempts to extend, as id, entry, id, entry...
local get_extended = tx.table(function(by_length, prefix)
  local head, now = prefix .. "heartbeat:", digits[tx.now]
  for lease_ms, list in next, by_length do
    local length, deadline, count = digits[lease_ms], string.format("%d", tx.now + lease_ms), #list
    for i = 1, count, 2 do
      redis.call("PSETEX", head .. list[i], length, now)
    end
    -- Add them in reverse, which is faster: Redis scans a small sorted set from its start.
    local scored = {}
    for i = 2, count, 2 do
      scored[i - 1], scored[i] = deadline, list[count + 2 - i]
    end
    tx.send("ZADD", prefix .. RUNNING, unpack(scored))
  end
end)

-- The heartbeat `keys` and the index `entries` of the attempts that have ended. These are written
-- before the extensions, because a task may be claimed again in the call that ends its attempt.
local get_ended = tx.table(function(ended)
  redis.call("UNLINK", unpack(ended.keys))
  tx.send_all("ZREM", RUNNING, ended.entries)
end)

function leases.extend(id, entry, lease_ms)
  local by_length = get_extended()
  local list = by_length[lease_ms] or {}
  by_length[lease_ms], list[#list + 1], list[#list + 2] = list, id, entry
end

function leases.release(id, entry)
  local ended = get_ended()
  local keys, entries = ended.keys or {}, ended.entries or {}
  keys[#keys + 1], entries[#entries + 1] = tx.prefix .. "heartbeat:" .. id, entry
  ended.keys, ended.entries = keys, entries
end

function leases.last_heartbeat(id)
  return tx.read("GET", "heartbeat:" .. id)
end

return leases
