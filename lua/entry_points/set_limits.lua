-- Override a resource's limits, or clear overrides.
--
-- Arguments: a name or a pattern; the limits to change, as words; their options as lines, with none
--   for a limit that is to be cleared; lines with a `request` id, and perhaps `by`
-- Reply: "ok" | "unchanged"
local entry_point = require("entry_point")
local events = require("storage.events")
local overrides = require("scheduling.overrides")
local parking = require("scheduling.parking")
local strings = require("storage.strings")
local text = require("storage.text")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

local REPEAT_MS = 5 * 60 * 1000

return entry_point.write(function(args)
  local name, limits, stated, options = args[1], args[2], args[3], text.fields(args[4])
  if strings.get_expiring("request", options.request) then
    return "ok"
  elseif not overrides.change(name, text.words(limits), text.fields(stated), options.by) then
    return "unchanged"
  end
  strings.set_expiring("request", options.request, "ok", REPEAT_MS)
  events.emit(stated == "" and "limits_cleared" or "limits_set", name, { by = options.by })
  timers.bring_forward("limit " .. name, tx.now)
  parking.schedule_recheck()
  parking.recheck_limits()
  return "ok"
end)
