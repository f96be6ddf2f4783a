-- Pause or resume a queue, or a handler in every queue. Running attempts go on.
--
-- Arguments: "queue" or "handler"; its name; "pause" or "resume"; lines of options (see
--   storage/last_actions.lua)
-- Reply: "ok" | "unchanged" | "acted ACTION WHO"
local entry_point = require("entry_point")
local events = require("storage.events")
local last_actions = require("storage.last_actions")
local routes = require("scheduling.routes")
local text = require("storage.text")
local timers = require("scheduling.timers")
local trials = require("scheduling.trials")
local tx = require("storage.transaction")

local function set_queue_paused(queue, is_paused)
  if is_paused then
    return routes.pause(queue)
  end
  routes.resume(queue)
  trials.offer_queue(queue)
end

local function set_handler_paused(handler, is_paused)
  routes.set_handler_paused(handler, is_paused)
  timers.set("paused " .. handler, not is_paused and tx.now)
end

local KINDS = {
  queue = { is_paused = routes.is_paused, set = set_queue_paused },
  handler = { is_paused = routes.is_handler_paused, set = set_handler_paused },
}

return entry_point.write(function(args)
  local kind, name, action, options = args[1], args[2], args[3], text.fields(args[4])
  return last_actions.apply(kind .. " " .. name, action, options, function()
    local pause = action == "pause"
    if pause == (KINDS[kind].is_paused(name) or false) then
      return "unchanged"
    end
    KINDS[kind].set(name, pause)
    events.emit(kind .. (pause and "_paused" or "_resumed"), name, { by = options.by })
    return "ok", true
  end)
end)
