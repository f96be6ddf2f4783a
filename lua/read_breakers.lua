-- Read breakers by name, or a page of those that are not closed.
--
-- ARGV: "named" and resources, or "tripped" and an offset
-- Reply: {name, label, state, cause, opened_at, open until, probe}...; a page is empty at the end
local breakers = require("breakers")
local ns = require("ns")
local resources = require("resources")

local function names()
  if ARGV[1] == "named" then
    return { unpack(ARGV, 2) }
  end
  return redis.call("ZRANGE", ns.key("tripped"), ARGV[2], ARGV[2] + ns.STEP - 1)
end

return ns.read(function()
  local rows = {}
  for i, name in ipairs(names()) do
    local state, breaker, open_until = breakers.state(name)
    local b = state ~= "closed" and breaker or {}
    local label = resources.options(name).label
    rows[i] =
      { name, label, state, b.cause or "", b.opened_at or 0, open_until or 0, b.probe or "" }
  end
  return rows
end)
