-- Renew a worker and the leases of its attempts.
--
-- ARGV: worker; then id and token of each attempt
-- Reply: {joined, positions (from 0) of the attempts that must stop, milliseconds until a probe
--   should be vouched for again or -1}
local attempts = require("attempts")
local ns = require("ns")
local tasks = require("tasks")
local workers = require("workers")

local worker_id = ARGV[1]

return ns.write(function()
  local worker = workers.load(worker_id)
  if worker then
    redis.call("ZADD", workers.KEY, ns.now + worker.lease_ms, worker_id)
  end
  local stop, vouch_at = {}, math.huge
  for at = 2, #ARGV, 2 do
    local task = tasks.claimed_by(ARGV[at], ARGV[at + 1])
    if task then
      attempts.renew(task)
    end
    if task and not task.revoked then
      vouch_at = math.min(vouch_at, attempts.vouch(task) or math.huge)
    else
      stop[#stop + 1] = (at - 2) / 2
    end
  end
  return { worker and 1 or 0, stop, vouch_at < math.huge and vouch_at - ns.now or -1 }
end)
