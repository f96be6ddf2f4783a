-- Parsed names: `names.lanes[id]` and `names.routes[id]` give the parts of a lane's or route's id.
--
-- A lane is "<queue> <priority> <handler> <need>...", and its route is "<queue> <handler>".
--
-- In a lane of steps (see scheduling/step_lanes.lua), tabs join further words to the handler:
-- "step"; "slot:<need>" or "probe:<need>" for what is already held for those steps; and the two
-- words of the `account`, if they wait for a budget. No name has a tab.
local cache = require("storage.cache")
local text = require("storage.text")

local names = {
  -- A rank is `ticket - priority * RANK_SPAN`. A double is exact for all 202 spans that are used.
  RANK_SPAN = 4e13,
  -- Begins the name of a breaker that holds a build (see scheduling/build_holds.lua).
  BUILD_HOLD = "rtq.build:",
}

function names.is_build_hold(name)
  return string.sub(name, 1, #names.BUILD_HOLD) == names.BUILD_HOLD
end

names.routes = cache(function(id)
  local queue, handler = string.match(id, "^([^ ]+) ([^ ]+)$")
  local route = { id = id, key = "route:" .. id, queue = queue, handler = handler }
  route.completions = "attempts " .. handler .. " completed" -- A metric; see counters.lua.
  return route
end)

names.lanes = cache(function(id)
  local words = text.words(id)
  local needs, handler = { unpack(words, 4) }, string.match(words[3], "^[^\t]*")
  local of_steps = string.match(words[3], "\tstep(.*)$")
  local account = of_steps and string.match(of_steps, "^\tbudget\t(.*)$")
  return {
    id = id,
    key = "lane:" .. id,
    queue = words[1],
    base_rank = -tonumber(words[2]) * names.RANK_SPAN,
    priority = words[2],
    handler = handler,
    route = names.routes[words[1] .. " " .. handler],
    has_needs = needs[1] ~= nil,
    needs = needs,
    need_positions = text.positions(needs),
    of_steps = of_steps ~= nil,
    account = account and string.gsub(account, "\t", " "),
    held = of_steps and text.positions(text.words((string.gsub(of_steps, "\t", " ")))),
  }
end)

-- The lane for a step of a task in the lane `own`. `priority` defaults to the task's.
function names.lane_for_step(own, priority, held, needs)
  local handler = table.concat({ own.handler, "step", unpack(held) }, "\t")
  local words = { own.queue, priority or own.priority, handler, unpack(needs) }
  return names.lanes[table.concat(words, " ")]
end

function names.lane_for_budget(own, account)
  return names.lane_for_step(own, nil, { "budget", unpack(text.words(account)) }, {})
end

return names
