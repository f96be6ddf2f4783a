-- Shares a lane fairly among tenants. The tenant with the fewest running tasks goes next, and among
-- equals the one that has waited longest. The lane itself stays in order of ticket, which is how it
-- competes with other lanes.
--
--   tenants:<lane>          the tenants with ready tasks. A score, called a place, is the tenant's
--                           running tasks times `STAMPS`, plus the stamp of when it last moved
--   share:<tenant> <lane>   a tenant's ready tasks, by ticket
--   shared_lanes            for each lane with tenants: "<tenants' ready tasks> <last stamp> <stamp
--                           of plain tasks>"; and under "", the number of such lanes
--   tenants_running         under "<queue>", how many tenants' tasks run; under "<tenant> <lane>",
--                           the running tasks of a tenant that is not in `tenants:<lane>`
--
-- Plain tasks, which have no tenant, count as the tenant "". Those that were in the lane before any
-- tenant's are at its head, so only later ones are listed in a share.
local counters = require("storage.counters")
local flags = require("storage.flags")
local hashes = require("storage.hashes")
local lanes = require("scheduling.lanes")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

local STAMPS = 2 ^ 36

local tenants = {}

local function share(lane, tenant)
  return "share:" .. tenant .. " " .. lane.id
end

local load = tx.memo(function(id)
  local ready, stamp, plain = unpack(text.words(hashes.get("shared_lanes", id) or "0 0 0"))
  return { key = "tenants:" .. id, ready = ready + 0, stamp = stamp + 0, plain_stamp = plain + 0 }
end)

local function save(lane, state)
  local line = string.format("%d %d %d", state.ready, state.stamp, state.plain_stamp)
  hashes.set("shared_lanes", lane.id, state.ready > 0 and line or nil)
end

local function count_shared_lanes(change)
  flags.set("any_tenants", hashes.count("shared_lanes", "", change) > 0)
end

local function running(field)
  return hashes.number("tenants_running", field) or 0
end

local function set_running(field, count)
  hashes.set("tenants_running", field, count > 0 and count or nil)
end

local function next_stamp(state)
  state.stamp = state.stamp + 1
  return state.stamp
end

local function running_at(place)
  return math.floor(place / STAMPS)
end

function tenants.are_in(lane)
  return tx.any_tenants and load(lane.id).ready > 0
end

function tenants.add(lane, id, ticket, tenant)
  if not (tenant or tenants.are_in(lane)) then
    return
  end
  local state = load(lane.id)
  if tenant then
    if state.ready == 0 then
      count_shared_lanes(1)
    end
    if not sorted_sets.score(state.key, tenant) then
      local field = tenant .. " " .. lane.id
      sorted_sets.add(state.key, tenant, running(field) * STAMPS + next_stamp(state))
      set_running(field, 0)
    end
    state.ready = state.ready + 1
    save(lane, state)
  end
  sorted_sets.add(share(lane, tenant or ""), id, ticket)
end

local function leave_line(lane, state, tenant, place)
  sorted_sets.remove(state.key, tenant)
  set_running(tenant .. " " .. lane.id, running_at(place))
end

local function save_after_removals(lane, state)
  save(lane, state)
  if state.ready == 0 then
    sorted_sets.delete(share(lane, ""))
    count_shared_lanes(-1)
  end
end

-- Call this when a task leaves a lane other than by `take_fairly`.
function tenants.remove(lane, id, tenant)
  if not tenants.are_in(lane) then
    return
  end
  local state, key = load(lane.id), share(lane, tenant or "")
  sorted_sets.remove(key, id)
  if tenant then
    if not sorted_sets.first(key) then
      leave_line(lane, state, tenant, sorted_sets.score(state.key, tenant) or 0)
    end
    state.ready = state.ready - 1
    save_after_removals(lane, state)
  end
end

-- Count a tenant's attempt that has ended (-1), or that began other than by `take_fairly` (1).
function tenants.count_attempt(lane, tenant, change)
  hashes.count("tenants_running", lane.queue, change)
  local key = "tenants:" .. lane.id
  local place = sorted_sets.score(key, tenant)
  if place then
    place = math.max(place + change * STAMPS, place % STAMPS)
    sorted_sets.add(key, tenant, string.format("%d", place))
  else
    hashes.count("tenants_running", tenant .. " " .. lane.id, change)
  end
end

local function first_plain(lane)
  local head = sorted_sets.first(lane.key)
  local task = head and tasks.peek(head)
  if task and task.lane and not task.tenant then
    return head
  end
  return (sorted_sets.first(share(lane, "")))
end

-- The running plain tasks of the whole queue. Counting them by lane would cost every task a write.
local function plain_running(lane)
  local count = counters.count(lane.queue, "claimed") + counters.count(lane.queue, "in_progress")
  return math.max(count - running(lane.queue), 0)
end

-- The line of tenants for taking `count` tasks. The tenant that goes next is last in the list.
local function line_up(lane, state, count)
  local stored, line = sorted_sets.range(state.key, nil, count), {}
  for i = #stored - 1, 1, -2 do
    line[#line + 1] =
      { tenant = stored[i], place = stored[i + 1] + 0, key = share(lane, stored[i]) }
  end
  line.plain = lanes.size(lane) - state.ready
  line.plain_place = line.plain > 0 and plain_running(lane) * STAMPS + state.plain_stamp
  return line
end

-- The id of the next task, and its tenant's entry in the line unless the task is plain. An entry's
-- `ids` are read as needed, and always one ahead, which shows whether the tenant has any left.
local function first_in(line, lane, count)
  local entry = line[#line]
  local plain = line.plain > 0
    and (not entry or line.plain_place < entry.place)
    and first_plain(lane)
  if plain or not entry then
    return plain
  elseif not entry.ids or entry.is_cut and entry.at == #entry.ids then
    local wanted = entry.ids and count + 1 or 2
    entry.ids, entry.at = sorted_sets.members_up_to(entry.key, math.huge, wanted), 1
    entry.is_cut = #entry.ids == wanted
  end
  return entry.ids[entry.at], entry
end

-- A task of the entry's tenant has been taken. Move the tenant to its new place in line.
local function move_back(line, lane, state, entry, started)
  line[#line], state.ready = nil, state.ready - 1
  sorted_sets.remove_first(entry.key, { entry.ids[entry.at] }, 1)
  entry.at = entry.at + 1
  entry.place = (running_at(entry.place) + started) * STAMPS + next_stamp(state)
  if not entry.ids[entry.at] then
    return leave_line(lane, state, entry.tenant, entry.place)
  end
  sorted_sets.add(state.key, entry.tenant, string.format("%d", entry.place))
  if line.wanted == 0 or #line >= line.wanted and line[1].place < entry.place then
    return -- The batch will be full before this tenant is next again.
  end
  local at = 1
  while line[at] and line[at].place > entry.place do
    at = at + 1
  end
  table.insert(line, at, entry)
end

local function move_plain_back(line, lane, state, id, started)
  sorted_sets.remove(share(lane, ""), id)
  line.plain, state.plain_stamp = line.plain - 1, next_stamp(state)
  line.plain_place = (running_at(line.plain_place) + started) * STAMPS + state.plain_stamp
end

-- The id of the task that is next in a lane with tenants, and its tenant if it has one.
function tenants.next(lane)
  local id, entry = first_in(line_up(lane, load(lane.id), 1), lane, 1)
  return id, entry and entry.tenant
end

-- Call `take(id)` for up to `count` tasks, in fair order. `take` must remove the task from the lane
-- and return how many attempts began, 0 or 1. It may return false instead, to stop.
function tenants.take_fairly(lane, count, take)
  local state, started_in_all = load(lane.id), 0
  local line = line_up(lane, state, count)
  for left = count, 1, -1 do
    local id, entry = first_in(line, lane, left)
    line.wanted = left - 1
    local started = id and state.ready > 0 and take(id)
    if not started then
      break
    elseif entry then
      started_in_all = started_in_all + started
      move_back(line, lane, state, entry, started)
    else
      move_plain_back(line, lane, state, id, started)
    end
  end
  hashes.count("tenants_running", lane.queue, started_in_all)
  save_after_removals(lane, state)
end

return tenants
