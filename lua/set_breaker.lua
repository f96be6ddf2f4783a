-- An operator opens or resets a breaker.
--
-- ARGV: resource, a request id, milliseconds to stay open or "" to reset
-- Reply: "ok"
local breakers = require("breakers")
local ns = require("ns")

local name, request, for_ms = ARGV[1], ARGV[2], tonumber(ARGV[3])

return ns.write(function()
  local breaker = breakers.load(name)
  if not for_ms then
    breakers.reset(name)
  elseif not (breaker and breaker.request == request) then
    breakers.force_open(name, for_ms)
    breakers.load(name).request = request
  end
  return "ok"
end)
