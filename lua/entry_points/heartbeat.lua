-- Renew a worker and the leases of its attempts.
--
-- Arguments: worker; then id and token of each attempt
-- Reply:
--   joined              missing if the worker must join again
--   must_stop           the positions, from 0, of the attempts whose claims are over
--   must_wind_down      the positions of revoked attempts that may still store their steps in
--   flight
--   probe_alive_in_ms   when a probe's breaker needs the next heartbeat
local build_verdicts = require("scheduling.build_verdicts")
local claim = require("transitions.claim")
local entry_point = require("entry_point")
local groups = require("storage.groups")
local names = require("storage.names")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")
local workers = require("storage.workers")

return entry_point.write(function(args)
  local worker, must_stop, must_wind_down, next_at = workers.load(args[1]), {}, {}, math.huge
  if worker then
    workers.renew(worker)
  end
  local group = tx.rare_flags and worker and worker.group and groups.by_id[worker.group]
  for at = 2, #args, 2 do
    local id = args[at]
    local task = tasks.peek(id)
    local stands = tasks.is_claimed_by(task, args[at + 1])
    if stands then
      claim.renew(id, task)
    end
    if stands and not task.revoked then
      local lane = names.lanes[task.lane]
      local hold_ends_at = group and build_verdicts.probe_alive(group, id, lane)
      next_at = math.min(
        next_at,
        claim.probe_alive(id, lane, task.step_probes) or math.huge,
        hold_ends_at or math.huge
      )
    elseif stands and (task.finishes_steps or task.guarded_steps) then
      must_wind_down[#must_wind_down + 1] = (at - 2) / 2
    else
      must_stop[#must_stop + 1] = (at - 2) / 2
    end
  end
  return text.named({
    joined = worker ~= nil,
    must_stop = must_stop,
    must_wind_down = must_wind_down,
    probe_alive_in_ms = next_at < math.huge and next_at - tx.now,
  })
end, "newer closed")
