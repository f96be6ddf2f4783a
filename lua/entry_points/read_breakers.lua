-- Read breakers by name, or a page of those that are not closed.
--
-- Arguments: "named" and resources, "tripped" and an offset, or "builds" for the builds' holds
-- Reply: for each breaker, its name, declared_as and state; and unless it is closed, its cause,
--   opened_at, open_until and probe, and its probe function's call_error and next_call_at; the
--   handlers that it holds, unless it holds all; and the build, if it holds one. A page is empty at
--   the end.
local breakers = require("scheduling.breakers")
local build_holds = require("scheduling.build_holds")
local entry_point = require("entry_point")
local probe_calls = require("scheduling.probe_calls")
local resources = require("scheduling.resources")
local text = require("storage.text")
local tx = require("storage.transaction")

local function describe(name)
  local state, breaker, open_until = breakers.state(name)
  local fields = { name = name, declared_as = resources.options(name).declared_as, state = state }
  if state ~= "closed" then
    fields.cause, fields.opened_at = breaker.cause, breaker.opened_at
    fields.handlers = breaker.handler or breakers.held_handlers(breaker)
    fields.build = breaker.build
    fields.open_until, fields.probe = open_until, breaker.probe
    fields.call_error, fields.next_call_at = breaker.call_error, probe_calls.next_at(breaker)
    if breaker.build and not build_holds.is_being_probed(breaker) then
      fields.probe = nil
    end
  end
  return text.named(fields)
end

return entry_point.read(function(args)
  local rows = args[1] == "named" and { unpack(args, 2) }
    or args[1] == "builds" and build_holds.in_force()
    or tx.read("ZRANGE", "tripped", args[2], args[2] + tx.SLICE - 1)
  for i, name in ipairs(rows) do
    rows[i] = describe(name)
  end
  return rows
end)
