-- Counts the tasks that more workers could start now, for an autoscaler. It needs no live worker.
--
-- With no worker, nothing opens gates, parks lanes or offers them again. So this looks afresh at
-- the lanes on offer, at those whose blockers are due for a review, and at the due gates. It reads
-- a bounded number of each, and estimates the rest from those.
local blockers = require("scheduling.blockers")
local breakers = require("scheduling.breakers")
local build_holds = require("scheduling.build_holds")
local declarations = require("storage.declarations")
local digits = require("storage.digits")
local flags = require("storage.flags")
local groups = require("storage.groups")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local lanes = require("scheduling.lanes")
local limits = require("scheduling.limits")
local names = require("storage.names")
local risky_tasks = require("scheduling.risky_tasks")
local sequences = require("storage.sequences")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local ticks = require("scheduling.ticks")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")
local waiting = require("scheduling.waiting")

-- How many lanes or entries are read of each kind. A route or a blocker gets a share of that.
local MOST_READ, FEWEST_EACH = 8 * tx.SLICE, 4
-- A long range of an index is read in this many pieces, evenly spread.
local PIECES = 16

local function share_among(count)
  return math.max(math.floor(MOST_READ / math.max(count, 1)), FEWEST_EACH)
end

local function is_held(maker, handler)
  return maker.app and maker.build and breakers.state(build_holds.name(maker, handler)) ~= "closed"
end

-- Are the route's builds all held? With no live worker, this goes by the builds that ran last.
local awaits_fix = tx.memo(function(id)
  local route = names.routes[id]
  if not flags.has_rare(flags.HELD_BUILDS) then
    return false
  end
  local found = false
  for _, group in ipairs(groups.live()) do
    if groups.serves(group, route) then
      if not is_held(group, route.handler) then
        return false
      end
      found = true
    end
  end
  for _, declaration in ipairs(found and {} or declarations.list()) do
    found = found or is_held(declaration, route.handler)
  end
  return found or false
end)

-- The handlers of each app's live workers, or of its last ones if it has none.
local declared_handlers = tx.memo(function()
  local found = {}
  for _, declaration in ipairs(declarations.list()) do
    for name in pairs(declarations.handlers(declaration)) do
      found[name] = true
    end
  end
  return found
end)

local function has_known_handler(route)
  return groups.any_serves(route) or declared_handlers("all")[route.handler]
end

-- How many of `count` tasks the breakers and limits of `needs` admit. That uses up their room.
local function admit(tally, handler, needs, task, count)
  local probed = {}
  for _, name in ipairs(needs) do
    local state, breaker = breakers.state(name, handler)
    if state == "open" or state == "probing" and (breaker.probe or tally.probed[name]) then
      return 0
    end
    tally.room[name] = tally.room[name] or limits.room(name)
    count = math.min(count, math.floor(tally.room[name] / limits.fitting_weight(task, name)))
    if state == "probing" then
      count, probed[#probed + 1] = math.min(count, 1), name
    end
  end
  count = math.max(count, 0)
  for _, name in ipairs(needs) do
    tally.room[name] = tally.room[name] - count * limits.fitting_weight(task, name)
  end
  for _, name in ipairs(count > 0 and probed or {}) do
    tally.probed[name] = true
  end
  return count
end

local function add(tally, queue, count)
  tally.queues[queue] = (tally.queues[queue] or 0) + count
end

-- Count `count` tasks of a route that are all like `task`, and have these needs.
local function add_tasks(tally, route, needs, task, count)
  if blockers.pause_of(route) then
    return
  elseif awaits_fix(route.id) then
    tally.awaiting_deploy[route.queue] = true
  elseif has_known_handler(route) then
    add(tally, route.queue, admit(tally, route.handler, needs, task, count))
  -- No app has the handler. Ask for a deploy only if breakers and limits would then admit a task.
  -- The tally is a scratch one, so that these tasks use up no room that others could have.
  elseif admit({ room = {}, probed = {} }, route.handler, needs, task, 1) > 0 then
    tally.awaiting_deploy[route.queue] = true
  end
end

local function add_lane(tally, lane)
  -- Only a step's own start can tell whether its budget has room.
  local count = lane.account and 1 or lanes.size(lane)
  add_tasks(tally, lane.route, lane.needs, lane.has_needs and blockers.next_task(lane), count)
  return count
end

local function needs_in_both(needs, lane)
  local both = {}
  for _, name in ipairs(needs) do
    both[#both + 1] = lane.need_positions[name] and name or nil
  end
  return both
end

-- The tasks in lanes that are not read are taken to need what all the lanes that are read need.
local function add_route(tally, route, count, share)
  local common, task
  for _, id in ipairs(sorted_sets.members_up_to(route.key, math.huge, share)) do
    local lane = names.lanes[id]
    count = count - add_lane(tally, lane)
    common, task = needs_in_both(common or lane.needs, lane), task or blockers.next_task(lane)
  end
  if count > 0 and common then
    add_tasks(tally, route, common, task, count)
  end
end

local function add_offered(tally)
  local offered = {}
  for field, count in pairs(waiting.stored_counts()) do
    local id = string.match(field, "^(.*) offered$")
    offered[#offered + 1] = id and { route = names.routes[id], count = count } or nil
  end
  for _, each in ipairs(offered) do
    add_route(tally, each.route, each.count, share_among(#offered))
  end
end

local function add_parked(tally)
  local due = timers.due()
  for _, blocker in ipairs(due) do
    local parked = sorted_sets.members_up_to("parked:" .. blocker, math.huge, share_among(#due))
    for _, id in ipairs(parked) do
      add_lane(tally, names.lanes[id])
    end
  end
end

-- Would a task whose gate opens have its sequence's turn? `taken` has the sequences met so far.
local function gets_turn(id, taken)
  local key, turn = unpack(tasks.read_fields(id, { "sequence", "turn" }) or { "", "" })
  if key == "" or turn ~= "" then
    return true
  end
  local is_free = not (taken[key] or sorted_sets.first(sequences.line({ id = key })))
  taken[key] = true
  return is_free
end

-- Call `visit(id, lane, count)` for each lane among an index's entries that are due. `id` is one of
-- the lane's tasks, and `count` is an estimate if there are too many entries to read.
local function each_due_lane(index, visit)
  local key = indexes.keys[index]
  local total = tx.read("ZCOUNT", key, "-inf", digits[tx.now])
  local pieces = total > MOST_READ and PIECES or math.min(total, 1)
  local size, found = math.min(total, MOST_READ) / pieces, {}
  local taken = {}
  for piece = 0, pieces - 1 do
    local from = math.floor(piece * (total - size) / math.max(pieces - 1, 1))
    for _, entry in ipairs(tx.read("ZRANGE", key, digits[from], digits[from + size - 1])) do
      local id, lane = indexes.parse(entry)
      if gets_turn(id, taken) then
        found[lane.id] = found[lane.id] or { id = id, read = 0 }
        found[lane.id].read = found[lane.id].read + 1
      end
    end
  end
  for id, each in pairs(found) do
    visit(each.id, names.lanes[id], math.floor(each.read * total / (pieces * size) + 0.5))
  end
end

-- Returns the count for each queue that has one.
return function()
  local tally = { queues = {}, room = {}, probed = {}, awaiting_deploy = {} }
  add_offered(tally)
  add_parked(tally)
  each_due_lane("gated", function(id, lane, count)
    add_tasks(tally, lane.route, lane.needs, lane.has_needs and tasks.peek(id), count)
  end)
  for _, task in ipairs(risky_tasks.waiting()) do
    local lane = names.lanes[task.lane]
    if task.due_at + 0 > tx.now then -- Otherwise it was counted with the due gates.
      add_tasks(tally, lane.route, lane.needs, task, 1)
    end
  end
  -- An attempt whose lease has lapsed keeps its task and its slots until some worker reaps it.
  each_due_lane("running", function(_, lane, count)
    add_tasks(tally, lane.route, {}, nil, count)
  end)
  for queue, count in pairs(ticks.count_by_queue(tx.now)) do
    add(tally, queue, count)
  end
  for queue in pairs(hashes.all("held_counts")) do
    tally.awaiting_deploy[queue] = not blockers.paused(queue) or nil
  end
  -- More workers of today's code cannot help. One is enough to bring in the code of a deploy.
  for queue in pairs(tally.awaiting_deploy) do
    add(tally, queue, 1)
  end
  return tally.queues
end
