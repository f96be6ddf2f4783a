-- Do a slice of each kind of housekeeping, so that none starves another.
--
-- Reply: 1 if there is more to do at once, else 0
local alarm = require("scheduling.alarm")
local backlog = require("scheduling.backlog")
local breakers = require("scheduling.breakers")
local build_holds = require("scheduling.build_holds")
local completions = require("storage.completions")
local creating = require("storage.creating")
local entry_point = require("entry_point")
local expire = require("transitions.expire")
local expiries = require("scheduling.expiries")
local hashes = require("storage.hashes")
local heal_holds = require("transitions.heal_holds")
local parking = require("scheduling.parking")
local propagate = require("transitions.propagate")
local readiness = require("scheduling.readiness")
local retention = require("transitions.retention")
local retrying = require("storage.retrying")
local risky_tasks = require("scheduling.risky_tasks")
local tidy_sequences = require("transitions.tidy_sequences")
local timers = require("scheduling.timers")
local trials = require("scheduling.trials")
local tx = require("storage.transaction")

-- Every round writes to these hashes, and they grow with the number of queues and handlers.
local COUNTERS = { "counts", "metrics", "waiting" }

return entry_point.write(function()
  for _, key in ipairs(COUNTERS) do
    hashes.unpack_if_large(key)
  end
  -- In case the alarm was lost.
  alarm.ring_by(math.min(readiness.next_gate(), timers.next_at(), expiries.next_at()))
  readiness.open_gates()
  expire()
  local more = parking.recheck_limits()
  more = retention.advance() or more
  more = breakers.forget_idle() or more
  more = heal_holds() or more
  more = tidy_sequences() or more
  more = retrying.heal() or more
  build_holds.tidy()
  completions.copy()
  risky_tasks.review()
  propagate.next_backlog()
  trials.forget_groups()
  more = more or backlog.any() or creating.unblocked(1)[1]
  more = more or math.min(readiness.next_gate(), expiries.next_at()) <= tx.now
  return more and 1 or 0
end)
