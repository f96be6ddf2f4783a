-- Count the ready tasks that need each of some resources, whose breakers are not closed.
--
-- Arguments: the resources' names
--   For the hold of a build, this counts the handler's tasks that no other build can take.
-- Reply: for each, ready, the count; is_partial, if there were too many lanes to count them all;
--   steps, how many wait for it; and opened_by, the task whose error opened its breaker
local breakers = require("scheduling.breakers")
local entry_point = require("entry_point")
local names = require("storage.names")
local text = require("storage.text")
local tx = require("storage.transaction")
local waiting = require("scheduling.waiting")

local MOST_LANES = 8 * tx.SLICE

-- A set of lanes' ids, and whether any lane is left out. If there are too many, the set has the
-- first by name, and the first that are parked on each breaker.
local function lanes_to_count(resources)
  local ids, is_partial = {}, tx.read("ZCARD", "lane_names") > MOST_LANES
  local function add(key, count)
    for _, id in ipairs(tx.read("ZRANGE", key, 0, count - 1)) do
      ids[id] = true
    end
  end
  add("lane_names", MOST_LANES)
  for _, name in ipairs(is_partial and resources or {}) do
    add("parked:breaker " .. name, math.ceil(MOST_LANES / #resources))
  end
  return ids, is_partial
end

local function steps_parked_on(name, most_lanes)
  local count = 0
  for _, id in ipairs(tx.read("ZRANGE", "parked:breaker " .. name, 0, most_lanes - 1)) do
    count = count + (names.lanes[id].of_steps and tx.read("ZCARD", names.lanes[id].key) or 0)
  end
  return count
end

return entry_point.read(function(args)
  local ready, rows = {}, {}
  for _, name in ipairs(args) do
    ready[name] = 0
  end
  local ids, is_partial = lanes_to_count(args)
  for id in pairs(ids) do
    local lane = names.lanes[id]
    for _, need in ipairs(lane.needs) do
      if ready[need] and breakers.state(need, lane.handler) ~= "closed" then
        ready[need] = ready[need] + tx.read("ZCARD", lane.key)
      end
    end
  end
  for i, name in ipairs(args) do
    local breaker = breakers.load(name)
    local is_build = breaker and breaker.build
    rows[i] = text.named({
      ready = is_build and waiting.for_fix(breaker.handler) or ready[name],
      steps = steps_parked_on(name, math.ceil(MOST_LANES / #args)),
      is_partial = is_partial and not is_build,
      opened_by = breaker and breaker.opened_by,
    })
  end
  return rows
end)
