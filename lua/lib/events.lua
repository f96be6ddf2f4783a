-- The capped stream of things that an operator should hear of. It never holds users' values.
local ns = require("ns")
local text = require("text")

local MAX_EVENTS = 10000

local events = {}

function events.emit(kind, subject, details)
  local flat = { "kind", kind, "subject", subject, "at", text.int(ns.now) }
  for name, value in pairs(details or {}) do
    flat[#flat + 1] = name
    flat[#flat + 1] = value
  end
  redis.call("XADD", ns.key("events"), "MAXLEN", "~", MAX_EVENTS, "*", unpack(flat))
end

-- A cascade is one event per step, so that it cannot push its own cause out of the stream.
local cascades = {}

function events.cascade(cause)
  cascades[cause] = (cascades[cause] or 0) + 1
end

ns.on_commit(function()
  for cause, count in pairs(cascades) do
    events.emit("dependants_failed", cause, { count = count })
  end
end)

return events
