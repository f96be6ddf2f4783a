-- A worker takes the calls of probe functions that are due (see scheduling/probe_calls.lua). If the
-- reply is lost, they fall due again when their leases lapse.
--
-- Arguments: how many it has room for; then the names and patterns that it has functions for
-- Reply: calls, the resource and the token of each; next_in_ms, when another is due, if any is
local entry_point = require("entry_point")
local probe_calls = require("scheduling.probe_calls")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.write(function(args)
  local taken, next_at = {}, math.huge
  for at = 2, #args do
    next_at = math.min(next_at, probe_calls.take(args[at], taken, args[1] + 0))
  end
  local next_in_ms = next_at < math.huge and math.max(next_at - tx.now, 0)
  return text.named({ calls = taken, next_in_ms = next_in_ms })
end)
