-- Store some of the schedules in a worker's code. The worker has joined, with their calls.
--
-- Arguments: up to when ticks are known to be fired, in case Redis has lost that, or ""; then
--   the declared lines of each schedule
local declare_schedule = require("transitions.declare_schedule")
local entry_point = require("entry_point")
local schedules = require("storage.schedules")
local tx = require("storage.transaction")

return entry_point.write(function(args)
  local since = math.min(tonumber(args[1]) or tx.now, tx.now)
  schedules.forget_undeclared()
  for at = 2, #args do
    declare_schedule.by_worker(args[at], since)
  end
  return "ok"
end)
