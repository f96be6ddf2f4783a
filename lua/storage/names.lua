-- Parsed names: `names.lanes[id]` and `names.routes[id]` give the parts of a lane's or route's id.
--
-- A lane is "<queue> <priority> <handler> <need>...", and its route is "<queue> <handler>".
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
  local needs = { unpack(words, 4) }
  return {
    id = id,
    key = "lane:" .. id,
    queue = words[1],
    base_rank = -tonumber(words[2]) * names.RANK_SPAN,
    handler = words[3],
    route = names.routes[words[1] .. " " .. words[3]],
    has_needs = needs[1] ~= nil,
    needs = needs,
    need_positions = text.positions(needs),
  }
end)

return names
