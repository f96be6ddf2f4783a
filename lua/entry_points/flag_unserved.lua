-- Emit the event `no_worker`, once for all monitors, for queues whose tasks no worker can run.
--
-- Arguments: the queues that were unserved at the caller's last look too. Only those get the event,
--   so that a worker's restart causes none.
-- Reply: the queues that are unserved now
local entry_point = require("entry_point")
local events = require("storage.events")
local sets = require("storage.sets")
local waiting = require("scheduling.waiting")

return entry_point.write(function(suspects)
  local unserved, queues = waiting.unserved(), {}
  for _, queue in ipairs(suspects) do
    if unserved[queue] and not sets.contains("unserved", queue) then
      sets.add("unserved", queue)
      events.emit("no_worker", queue, { count = unserved[queue] })
    end
  end
  for _, queue in ipairs(sets.members("unserved")) do
    if not unserved[queue] then
      sets.remove("unserved", queue)
    end
  end
  for queue in pairs(unserved) do
    queues[#queues + 1] = queue
  end
  return queues
end)
