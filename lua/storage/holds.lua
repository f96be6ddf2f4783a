-- The keys that list and count the tasks which are held for a fix.
--
-- A task is held while it is in `index:held`. These keys are derived from that index:
--
--   index:held:<cause>         the held tasks of one cause, by when each was first held for it
--   causes                     the causes that have held tasks, by the oldest of those
--   held_counts                the number of held tasks in each queue; a run's record has `held`
--   held_lane:<builds> <lane>  the held tasks of a lane that exactly these builds have tried
--   held_lanes                 the names "<builds> <lane>", by the ticket at which each appeared
--
-- While a build tries a task, the task is in none of these keys. It is still counted in
-- `cause_sizes`, so that the event for a new cause is not emitted again if the trial is held too.
--
-- The hash `holds` says where each task is listed. Release 1.1 can cancel and purge a held task
-- without knowing these keys, so entries must be removable after the task's record has gone.
local events = require("storage.events")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local runs = require("storage.runs")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tx = require("storage.transaction")

local holds = {}

-- Where a task is listed: its `cause`, its index `entry`, its `run` if it has one, and, unless it
-- is being tried, its `held_lane`.
function holds.listing(id)
  local lines = hashes.get("holds", id)
  return lines and text.fields(lines)
end

local function count_held(listing, change)
  hashes.count("held_counts", select(2, indexes.parse(listing.entry)).queue, change)
  local run = listing.run and runs.load(listing.run)
  if run then
    run.held = math.max(run.held + change, 0)
  end
end

-- If `since` is false, the task is removed from its cause's list instead.
local function list_under_cause(listing, since)
  local key = indexes.keys["held:" .. listing.cause]
  sorted_sets.add(key, listing.entry, since)
  local oldest, oldest_since = sorted_sets.first(key)
  sorted_sets.add("causes", listing.cause, oldest ~= nil and oldest_since)
end

local function set_newest_held_lane(ticket)
  tx.newest_held_lane = ticket
  hashes.set("meta", "newest_held_lane", ticket)
end

local function enter_held_lane(name, entry)
  local ticket = tx.ticket()
  sorted_sets.add("held_lane:" .. name, entry, ticket)
  if not sorted_sets.score("held_lanes", name) then
    sorted_sets.add("held_lanes", name, ticket)
    set_newest_held_lane(ticket)
  end
end

function holds.leave_held_lane(name, entry)
  sorted_sets.remove("held_lane:" .. name, entry)
  if not sorted_sets.first("held_lane:" .. name) then
    sorted_sets.remove("held_lanes", name)
    if not sorted_sets.first("held_lanes") then
      set_newest_held_lane(nil)
    end
  end
end

local function unlist(listing)
  if listing.held_lane then
    holds.leave_held_lane(listing.held_lane, listing.entry)
    list_under_cause(listing, false)
    count_held(listing, -1)
    listing.held_lane = nil
  end
end

-- The task is to be tried. It stays in `cause_sizes` until an attempt gets past the held call.
function holds.release(id)
  local listing = holds.listing(id)
  if listing then
    unlist(listing)
    hashes.set("holds", id, text.lines(listing))
  end
end

-- Remove the task from every key of this module.
function holds.remove(id)
  local listing = holds.listing(id)
  if listing then
    unlist(listing)
    hashes.count("cause_sizes", listing.cause, -1)
    hashes.set("holds", id, nil)
  end
end

function holds.add(task)
  local listing = {
    cause = task.fix_cause,
    entry = indexes.entry(task.id, task),
    run = task.run,
    held_lane = task.tried_by .. " " .. task.lane,
  }
  -- Count before removing the old listing, or holding a task again could announce its cause again.
  if hashes.count("cause_sizes", listing.cause, 1) == 1 then
    local lane = select(2, indexes.parse(listing.entry))
    local details = { task = task.id, queue = lane.queue, name = lane.handler }
    events.emit("tasks_held", listing.cause, details)
  end
  holds.remove(task.id)
  hashes.set("holds", task.id, text.lines(listing))
  enter_held_lane(listing.held_lane, listing.entry)
  list_under_cause(listing, task.held_at)
  count_held(listing, 1)
end

-- The task has finished. Its `choice` stays, in case it is retried.
function holds.finish(task)
  holds.remove(task.id)
  task.held_at, task.held_attempt, task.tried_by, task.can_choose = nil, nil, nil, nil
end

-- The task has got past the call at which it was held, or will not make that call again.
function holds.resolve(task)
  if task.fix_cause then
    holds.finish(task)
    task.fix_cause, task.fix_call, task.choice = nil, nil, nil
  end
end

return holds
