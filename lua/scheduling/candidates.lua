-- Finds the queues and routes in which a worker may have a task to claim. The cost depends on how
-- many tasks a round can take, and not on how many queues and handlers there are.
local names = require("storage.names")
local numbers = require("storage.numbers")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

-- Each queue costs a round several commands. The queues past this number wait for the next rounds.
local QUEUES_PER_ROUND = 8
-- How many extra handlers to read from a ranking, since the worker may lack some of them.
local SPARE_HANDLERS = 8

local candidates = {}

-- Insert a route into a list that is sorted with the best rank last.
function candidates.insert(list, route, rank)
  local low, high = 1, #list + 1
  if list[1] and list[1].rank < rank then -- A route that was just served usually ranks worst.
    high = 1
  end
  while low < high do
    local middle = math.floor((low + high) / 2)
    if list[middle].rank < rank then
      high = middle
    else
      low = middle + 1
    end
  end
  table.insert(list, low, { route = route, rank = rank })
end

-- Like `best_routes`, from the top of the ranking. Nil if the worker lacks too many handlers there.
local function from_first_page(queue, group, count)
  local size, list = count + SPARE_HANDLERS, {}
  local page = sorted_sets.range("ranking:" .. queue, nil, size)
  for i = #page - 1, 1, -2 do
    if group.has_handler[page[i]] then
      list[#list + 1] =
        { route = names.routes[queue .. " " .. page[i]], rank = numbers[page[i + 1]] }
    end
  end
  if #page < 2 * size then
    return list, math.huge
  end
  return #list >= count and list or nil, page[#page] + 0
end

-- The worker's best routes in a queue, and `horizon`: the rank up to which that list is complete.
-- If `admits` is given, the list has only the routes for which it is true.
local function best_routes(queue, group, count, admits)
  if group.handler_count > count + SPARE_HANDLERS and not admits then
    local list, horizon = from_first_page(queue, group, count)
    if list then
      return list, horizon
    end
  end
  local list = {}
  for _, handlers in ipairs(group.handler_pages) do
    local ranks = sorted_sets.scores("ranking:" .. queue, handlers)
    for i = 1, #ranks do
      local route = ranks[i] and names.routes[queue .. " " .. handlers[i]]
      if route and (not admits or admits(route)) then
        candidates.insert(list, route, numbers[ranks[i]])
      end
    end
  end
  return list, math.huge
end

-- Like `next_busy`, but for all the worker's queues at once. It suits a fleet with few busy queues.
local function few_busy(group, last)
  local positions, count = {}, #group.queues
  for _, queue in ipairs(sets.members("busy")) do
    positions[#positions + 1] = group.queue_positions[queue]
  end
  table.sort(positions, function(a, b)
    return (a - last - 1) % count < (b - last - 1) % count
  end)
  return positions, count
end

-- Check the worker's next queues after position `last`. Returns the positions of the busy ones, and
-- how many queues were checked.
local function next_busy(group, last, left)
  local from, positions = last % #group.queues, {}
  local size = math.min(left, tx.SLICE, #group.queues - from)
  local busy = sets.contains_each("busy", { unpack(group.queues, from + 1, from + size) })
  for i = 1, size do
    if busy[i] == 1 then
      positions[#positions + 1] = from + i
    end
  end
  return positions, size
end

-- The queues in which the worker has something to claim, in rotation from the one after position
-- `last`, and whether there may be others. Each has its `position`, `routes` and `horizon`.
function candidates.queues(group, last, count, admits)
  local found, left = {}, #group.queues
  local look = left > tx.SLICE and sets.count("busy") <= tx.SLICE and few_busy or next_busy
  while left > 0 do
    local positions, looked_at = look(group, last, left)
    for i = 1, #positions do
      if #found == QUEUES_PER_ROUND then
        return found, true
      end
      local routes, horizon = best_routes(group.queues[positions[i]], group, count, admits)
      if routes[1] then
        found[#found + 1] = { position = positions[i], routes = routes, horizon = horizon }
      end
    end
    last, left = last + looked_at, left - looked_at
  end
  return found, false
end

return candidates
