-- An operator opens or resets a breaker.
--
-- Arguments: resource, a request id, milliseconds to stay open or "" to reset, and perhaps who
--   does it
-- Reply: "ok"
local breakers = require("scheduling.breakers")
local entry_point = require("entry_point")
local events = require("storage.events")

return entry_point.write(function(args)
  local name, request, for_ms = args[1], args[2], tonumber(args[3])
  local breaker = breakers.load(name)
  if not for_ms then
    breakers.reset(name)
  elseif not (breaker and breaker.request == request) then
    breakers.force_open(name, for_ms)
    breakers.load(name).request = request
  end
  events.sign(name, args[4])
  return "ok"
end)
