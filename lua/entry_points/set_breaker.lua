-- An operator opens or resets a breaker.
--
-- Arguments: resource; "open" or "reset"; lines of options: `for_ms` to stay open, and those of
--   storage/last_actions.lua
-- Reply: "ok" | "unchanged", if a reset finds it closed | "acted ACTION WHO" |
--   "reopened", if a reset finds that it has opened again since `seen_at`
local breakers = require("scheduling.breakers")
local build_holds = require("scheduling.build_holds")
local build_verdicts = require("scheduling.build_verdicts")
local entry_point = require("entry_point")
local events = require("storage.events")
local last_actions = require("storage.last_actions")
local text = require("storage.text")

local function reset(name, seen_at)
  local state, breaker = breakers.state(name)
  if state ~= "closed" and seen_at and breaker.opened_at > seen_at then
    return "reopened"
  end
  breakers.reset(name) -- A closed one still forgets the errors that it has counted.
  if breaker and breaker.build then
    build_verdicts.release(breaker)
  end
  return state == "closed" and "unchanged" or "ok"
end

return entry_point.write(function(args)
  local name, action, options = args[1], args[2], text.fields(args[3])
  return last_actions.apply("breaker " .. name, action, options, function()
    local outcome = "ok"
    if action == "open" then
      breakers.open(name, "operator", nil, tonumber(options.for_ms))
      if breakers.load(name).build then
        build_holds.list(breakers.load(name), true)
      end
    else
      outcome = reset(name, options.seen_at and tonumber(options.seen_at))
    end
    events.sign(name, options.by)
    return outcome, outcome == "ok"
  end)
end)
