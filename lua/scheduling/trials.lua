-- Each build tries a held task once. Such an attempt is a trial.
--
-- A worker claims a trial straight from a held lane (see storage/holds.lua). The task never enters
-- an ordinary lane, where a build that has already tried it could take it.
--
--   trials:<group>   the held lanes that the group serves and its build has not tried, by when to
--                    look at each
--   trial_groups     for each group, lines: `from`, the ticket from which it has yet to read
--                    `held_lanes`; `paused`, the queues that it skipped; `yields`, if ordinary
--                    tasks go first in its next round
local blockers = require("scheduling.blockers")
local build_holds = require("scheduling.build_holds")
local builds = require("storage.builds")
local groups = require("storage.groups")
local hashes = require("storage.hashes")
local holds = require("storage.holds")
local idle = require("scheduling.idle")
local indexes = require("storage.indexes")
local lost = require("scheduling.lost")
local names = require("storage.names")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local tenants = require("scheduling.tenants")
local text = require("storage.text")
local trial_requests = require("scheduling.trial_requests")
local tx = require("storage.transaction")
local walk = require("storage.walk")

-- A round checks this many held lanes even if they are not due, since a blocker may end early.
local EARLY_LOOKS = 4
-- If a blocker has no end time, a worker checks again after `LOOK_AGAIN_MS`. With many held lanes
-- it waits `MS_PER_LANE` for each, so that the checks never keep Redis busy.
local LOOK_AGAIN_MS, MS_PER_LANE = 1000, 10

local LACKS_ROOM = text.positions({ "concurrency", "rate", "reserved" })

local trials = {}

local function parse(name)
  local tried_by, lane = string.match(name, "^([^ ]*) (.*)$")
  return tried_by, names.lanes[lane]
end

-- A group of release 1.1 has no build, and tries nothing.
local function may_try(group, tried_by, lane)
  return group.build and groups.serves(group, lane.route) and not builds.has(tried_by, group.build)
end

local function wake_one_in_each(is_concerned)
  for _, group in ipairs(idle.groups()) do
    if is_concerned(group) then
      idle.wake(group.id, 1)
    end
  end
end

-- A task has just been held. Wake a worker of each build that may try it.
function trials.offer(task)
  wake_one_in_each(function(group)
    return may_try(group, task.tried_by, names.lanes[task.lane])
  end)
end

-- A queue has been resumed. Wake a worker of each build that serves it, in case it has held tasks.
function trials.offer_queue(queue)
  if tx.newest_held_lane then
    wake_one_in_each(function(group)
      return group.build and group.queue_positions[queue]
    end)
  end
end

local function note_held_lane(group, name)
  if may_try(group, parse(name)) then
    sorted_sets.add("trials:" .. group.id, name, tx.now)
  end
end

-- Read a slice of the held lanes that are new to the group. Returns whether more are left.
local function find_held_lanes(group, state)
  for _, queue in ipairs(text.words(state.paused)) do
    if not blockers.paused(queue) then
      state.from, state.paused = nil, nil
    end
  end
  local from, newest = tonumber(state.from) or 0, tx.newest_held_lane + 0
  if from > newest then
    return false
  end
  local rest = walk("held_lanes", from, tx.work_done + tx.SLICE, note_held_lane, group)
  state.from = rest or newest + 1
  return rest ~= nil
end

-- The task that a held lane's entry refers to. If it is no longer held, remove the entry instead.
local function held_task(name, entry)
  local task = sorted_sets.score(indexes.keys.held, entry) and lost.task_at("held", entry)
  if not task then
    local id = indexes.parse(entry)
    if (holds.listing(id) or {}).held_lane == name then
      holds.remove(id)
    end
    holds.leave_held_lane(name, entry)
  end
  return task
end

local function start(batch, lane, task, name, entry)
  holds.release(task.id)
  holds.leave_held_lane(name, entry) -- In case its listing was lost.
  indexes.leave(task)
  states.set(task, "ready")
  task.ready_at = tx.now
  trial_requests.finish(lane)
  batch:take(lane, { task.id }, 1)
  if task.tenant and task.state == "claimed" then
    tenants.count_attempt(lane, task.tenant, 1)
  end
end

-- When to look again at a task that a breaker or a limit keeps from starting. Nil if it may start.
local function blocked_until(group, lane, task)
  local blocker = blockers.pause_of(lane.route)
    or build_holds.blocker(group, lane.handler)
    or lane.has_needs and blockers.of_trial(lane, task)
  if not blocker then
    return nil
  elseif LACKS_ROOM[blocker.kind] then
    trial_requests.ask(lane, task, group.id, blocker.ends_at)
  end
  local pause_ms = math.max(LOOK_AGAIN_MS, MS_PER_LANE * tx.read("ZCARD", "trials:" .. group.id))
  return blocker.ends_at and math.max(blocker.ends_at, tx.now + 1) or tx.now + pause_ms
end

-- Claim from one held lane. Returns when to look at it again, or false if there is no need to.
local function take_from(batch, state, name, limit)
  local _, lane = parse(name)
  if blockers.paused(lane.queue) then
    state.paused = text.with_word(state.paused, lane.queue)
    return false
  end
  local entry = sorted_sets.first("held_lane:" .. name)
  while entry and batch.room > 0 and tx.work_done < limit do
    local task = held_task(name, entry)
    local look_at = task and blocked_until(batch.worker.group, lane, task)
    if look_at then
      return look_at
    elseif task then
      start(batch, lane, task, name, entry)
    end
    tx.work_done = tx.work_done + 1
    entry = sorted_sets.first("held_lane:" .. name)
  end
  return entry ~= nil and tx.now
end

local function take(batch, state)
  local key, limit, began_at =
    "trials:" .. batch.worker.group.id, tx.work_done + tx.SLICE, tx.work_done
  local due = sorted_sets.members_up_to(key, tx.now, tx.SLICE)
  local held_lanes = #due >= EARLY_LOOKS and due
    or sorted_sets.members_up_to(key, math.huge, EARLY_LOOKS)
  for _, name in ipairs(held_lanes) do
    if batch.room == 0 or tx.work_done >= limit then
      break
    end
    sorted_sets.add(key, name, take_from(batch, state, name, limit))
    tx.work_done = tx.work_done + 1
  end
  batch.limit = batch.limit + tx.work_done - began_at -- Ordinary tasks keep their whole slice.
end

-- Fill a batch (see selection.lua) with trials, and call `take_ordinary` to add other tasks. The
-- two kinds alternate in going first. Returns when to look for trials again, or infinity.
function trials.fill(batch, take_ordinary)
  local worker, group = batch.worker, batch.worker.group
  local stored = hashes.get("trial_groups", group.id) or ""
  local state, room, work_before = text.fields(stored), batch.room, tx.work_done
  local has_more = find_held_lanes(group, state)
  batch.limit = batch.limit + tx.work_done - work_before
  if state.yields then
    take_ordinary()
    state.yields = batch.room == room and "1" or nil
    take(batch, state)
  else
    take(batch, state)
    state.yields = batch.room < room and "1" or nil
    take_ordinary()
  end
  if text.lines(state) ~= stored then
    hashes.set("trial_groups", group.id, text.lines(state))
  end
  local look_at = has_more and tx.now or select(2, sorted_sets.first("trials:" .. group.id))
  local is_awaited = look_at <= tx.now or worker.is_idle and look_at < math.huge
  if batch.room == 0 and is_awaited and tx.any_idle then
    idle.leave(group.id, worker.id, true) -- A peer with a free slot takes over.
  end
  return look_at
end

-- Delete the keys of the groups that have gone. If no task is held, delete those of every group.
function trials.forget_groups()
  for _, id in ipairs(tx.read("HKEYS", "trial_groups")) do
    if not (tx.newest_held_lane and sets.contains("groups", id)) then
      hashes.set("trial_groups", id, nil)
      sorted_sets.delete("trials:" .. id)
    end
  end
end

return trials
