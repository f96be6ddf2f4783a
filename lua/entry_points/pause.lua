-- Pause or resume a queue. Running attempts go on.
--
-- Arguments: queue; "pause" or "resume"; lines of options (see storage/last_actions.lua)
-- Reply: "ok" | "unchanged" | "acted ACTION WHO"
local blockers = require("scheduling.blockers")
local entry_point = require("entry_point")
local events = require("storage.events")
local last_actions = require("storage.last_actions")
local routes = require("scheduling.routes")
local text = require("storage.text")
local trials = require("scheduling.trials")

return entry_point.write(function(args)
  local queue, action, options = args[1], args[2], text.fields(args[3])
  return last_actions.apply("queue " .. queue, action, options, function()
    local pause = action == "pause"
    if pause == (blockers.paused(queue) ~= nil) then
      return "unchanged"
    elseif pause then
      routes.pause(queue)
    else
      routes.resume(queue)
      trials.offer_queue(queue)
    end
    events.emit(pause and "queue_paused" or "queue_resumed", queue, { by = options.by })
    return "ok", true
  end)
end)
