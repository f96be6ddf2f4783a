-- Migrates from format 1 to format 2. It builds the keys that summarise lanes and breakers, and
-- leaves tasks as they are.
--
-- The first slice stores the new format number, which locks release 1.0 out. Until the last slice,
-- a phase and a cursor are stored with it, and no other call runs. Each slice is atomic and starts
-- where the last one ended, so any number of processes may migrate at once, or die.
local alarm = require("scheduling.alarm")
local backlog = require("scheduling.backlog")
local breakers = require("scheduling.breakers")
local format = require("storage.format")
local hashes = require("storage.hashes")
local lanes = require("scheduling.lanes")
local names = require("storage.names")
local propagate = require("transitions.propagate")
local routes = require("scheduling.routes")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local migrate = {}

local function index_lane(lane, place)
  lanes.adopt(lane, place)
  local rank = lanes.rerank(lane)
  if rank and place == lanes.OFFERED then
    routes.offer(lane, rank)
  end
  tx.delete("routes:" .. lane.queue)
end

-- Each phase does a slice. It returns the next cursor or nil, the items done, and their total.
local phases = {}

function phases.lanes(cursor)
  local places, next_cursor = hashes.scan("lanes", cursor)
  local done = tx.read("ZCARD", "lane_names")
  for id, place in pairs(places) do
    if not sorted_sets.score("lane_names", id) then -- A scan can meet a lane twice.
      index_lane(names.lanes[id], place)
    end
    done = done + 1
  end
  return next_cursor, done, tx.read("HLEN", "lanes")
end

function phases.breakers(cursor)
  local page = tx.read("ZRANGE", "tripped", cursor, cursor + tx.SLICE - 1)
  for _, name in ipairs(page) do
    local state, breaker, open_until = breakers.state(name)
    if state ~= "closed" then
      breakers.list_as_tripped(breaker, open_until or tx.now)
    end
  end
  local done = cursor + #page
  return #page == tx.SLICE and done or nil, done, tx.read("ZCARD", "tripped")
end

-- Format 1 does not say which tasks its fan-outs are still to create, so they are finished first.
function phases.backlog(cursor)
  propagate.stored(backlog.FLEET)
  local done = cursor + math.floor(tx.work_done)
  return not backlog.is_empty(backlog.FLEET) and done or nil, done, nil
end

local NEXT_PHASE = { lanes = "breakers", breakers = "backlog" }

-- Returns the phase, how much of it is done, its total if known, and whether the migration is over.
function migrate.advance()
  local _, stored_position = format.stored()
  local phase, cursor = string.match(stored_position or "lanes 0", "^(%a+) (%d+)$")
  local next_cursor, done, total = phases[phase](cursor)
  local position = next_cursor and phase .. " " .. next_cursor
    or NEXT_PHASE[phase] and NEXT_PHASE[phase] .. " 0"
  alarm.ring_by(tx.now) -- Format 1 has no alarm, and anything may be due.
  format.store(position)
  return phase, done, total, not position
end

return migrate
