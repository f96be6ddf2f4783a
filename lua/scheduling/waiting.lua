-- Counts the ready tasks that are blocked, by what blocks them, without visiting every lane.
--
-- The hash `waiting` (see lanes.lua) counts tasks by where their lanes are. That can be out of
-- date, since a lane moves only when a round meets it. So the first lanes are also checked afresh.
local blockers = require("scheduling.blockers")
local build_holds = require("scheduling.build_holds")
local hashes = require("storage.hashes")
local lanes = require("scheduling.lanes")
local names = require("storage.names")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local LANES_ASKED = 2 * tx.SLICE

local waiting = {}

function waiting.stored_counts()
  local counts = hashes.all("waiting")
  for field, count in pairs(counts) do
    counts[field] = tonumber(count)
  end
  return counts
end

local function correct(counts, lane)
  local blocker = blockers.first_of_needs(lane)
  local actual = not blocker and "offered" or blocker.kind == "breaker" and "breaker" or "limit"
  local counted = lanes.kind_of(hashes.get("lanes", lane.id) or lanes.OFFERED)
  if actual ~= counted then
    local size, head = tx.read("ZCARD", lane.key), lane.route.id .. " "
    counts[head .. counted] = (counts[head .. counted] or 0) - size
    counts[head .. actual] = (counts[head .. actual] or 0) + size
  end
end

-- For each queue with ready tasks, their numbers by the kind of blocker, such as "paused".
local function by_queue(counts)
  local queues = {}
  for field, count in pairs(counts) do
    local route_id, kind = string.match(field, "^(.*) (%a+)$")
    local route = names.routes[route_id]
    local blocker, blocked = blockers.of_route(route), queues[route.queue] or {}
    kind = kind == "paused" and "offered" or kind -- Unless its handler is still paused.
    kind, queues[route.queue] = blocker and blocker.kind or kind, blocked
    if kind ~= "offered" and count > 0 then
      blocked[kind] = (blocked[kind] or 0) + count
    end
  end
  return queues
end

function waiting.blocked()
  local counts = waiting.stored_counts()
  for _, id in ipairs(tx.read("ZRANGE", "lane_names", 0, LANES_ASKED - 1)) do
    local lane = names.lanes[id]
    if lane.has_needs then
      correct(counts, lane)
    end
  end
  return by_queue(counts)
end

-- The number of ready tasks that no live worker can run, for each queue that has any.
function waiting.unserved()
  local unserved = {}
  for queue, blocked in pairs(by_queue(waiting.stored_counts())) do
    unserved[queue] = blocked.no_worker
  end
  return unserved
end

local get_stored_counts = tx.memo(waiting.stored_counts)

-- The number of a handler's ready tasks that wait because every live build is held for it.
function waiting.for_fix(handler)
  local total = 0
  for field, count in pairs(get_stored_counts("waiting")) do
    local route = names.routes[string.match(field, "^(.*) %a+$")]
    total = total + (route.handler == handler and build_holds.of_route(route) and count or 0)
  end
  return total
end

-- Each paused handler, and the number of its ready tasks.
function waiting.of_paused_handlers()
  local totals = {}
  for _, handler in ipairs(sets.members("paused_handlers")) do
    totals[handler] = 0
  end
  for field, count in pairs(next(totals) and get_stored_counts("waiting") or {}) do
    local handler = names.routes[string.match(field, "^(.*) %a+$")].handler
    totals[handler] = totals[handler] and totals[handler] + count
  end
  return totals
end

-- When the queue's oldest ready task became ready. A lane's score may be too low, so the search
-- goes on until no later lane can have a lower ticket.
function waiting.since(queue)
  local entries, oldest, lowest = sorted_sets.range("oldest:" .. queue, nil, 8), nil, math.huge
  for i = 1, #entries, 2 do
    if entries[i + 1] + 0 >= lowest then
      break
    end
    local id, ticket = sorted_sets.first(names.lanes[entries[i]].key)
    if ticket < lowest then
      oldest, lowest = id, ticket
    end
  end
  local task = oldest and tasks.load(oldest)
  return task and (task.ready_at or task.enqueued_at) or tx.now
end

return waiting
