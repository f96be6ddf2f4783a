-- Pause or resume a queue. Running attempts go on.
--
-- Arguments: queue, "1" to pause or "0" to resume, and perhaps who does it
-- Reply: 1 if that changed anything, else 0
local blockers = require("scheduling.blockers")
local entry_point = require("entry_point")
local events = require("storage.events")
local routes = require("scheduling.routes")
local trials = require("scheduling.trials")

return entry_point.write(function(args)
  local queue, pause = args[1], args[2] == "1"
  if pause == (blockers.paused(queue) ~= nil) then
    return 0
  elseif pause then
    routes.pause(queue)
  else
    routes.resume(queue)
    trials.offer_queue(queue)
  end
  events.emit(pause and "queue_paused" or "queue_resumed", queue, { by = args[3] })
  return 1
end)
