-- Worker records, and the sorted set of workers by when each must next be heard from.
local ns = require("ns")
local records = require("records")
local text = require("text")

local workers = records.family(
  "worker",
  { lease_ms = true, round = true, busy = true, last_queue = true },
  { round = 0, last_queue = 0, claimed = "" }
)

workers.KEY = ns.key("workers")

function workers.live()
  return redis.call("ZRANGEBYSCORE", workers.KEY, ns.now, "+inf")
end

function workers.remove(id)
  workers.delete(id)
  redis.call("ZREM", workers.KEY, id)
end

local live

-- Does a live worker take this handler's tasks from this queue?
function workers.serve(queue, name)
  live = live or workers.live()
  for _, id in ipairs(live) do
    local worker = workers.load(id)
    if worker and text.has_word(worker.queues, queue) and text.has_word(worker.handlers, name) then
      return true
    end
  end
  return false
end

return workers
