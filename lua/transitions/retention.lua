-- A finished task's retention ends by its age. For completed and cancelled tasks it also ends by
-- their number and size. A task in a run then waits for the rest of it: see run_retention.lua.
local creating = require("storage.creating")
local erase = require("transitions.erase")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local lost = require("scheduling.lost")
local measure = require("transitions.measure")
local run_retention = require("transitions.run_retention")
local runs = require("storage.runs")
local sizes = require("storage.sizes")
local sorted_sets = require("storage.sorted_sets")
local sweep = require("transitions.sweep")
local trim = require("transitions.trim")
local tx = require("storage.transaction")

local HOUR_MS = 3600 * 1000
-- Whoever waits for a result gets this long to read it, and a repeated enqueue to find its id.
local MIN_AGE_MS = 5 * 60 * 1000

local retention = {}

local function setting(name, default)
  return tonumber(hashes.get("meta", name)) or default
end

-- End a finished task's retention. `is_creating` is what `creating.any` gives.
function retention.expire(task, is_creating)
  local run = task.run and not runs.has_expired(task) and runs.of(task)
  if run then
    run_retention.note_expiry(run, task)
  else
    erase.expire(task, is_creating)
  end
end

-- Add an index's oldest entries, up to an age, to the list `into`.
local function add_oldest(into, index, age_ms)
  local cutoff, room = tx.now - math.max(age_ms, MIN_AGE_MS), tx.SLICE - #into
  for _, entry in ipairs(sorted_sets.members_up_to(indexes.keys[index], cutoff, room)) do
    into[#into + 1] = { index = index, entry = entry }
  end
end

-- Returns how many tasks have expired.
local function expire_by_age(is_creating)
  local due, completed_ms = {}, setting("keep_completed_ms", 24 * HOUR_MS)
  add_oldest(due, "failed", setting("keep_failed_ms", 30 * 24 * HOUR_MS))
  add_oldest(due, "cancelled", completed_ms)
  add_oldest(due, "completed", completed_ms)
  for _, each in ipairs(due) do
    local task = lost.task_at(each.index, each.entry)
    if task then
      retention.expire(task, is_creating)
    end
  end
  return #due
end

-- Up to `count` entries of completed and cancelled tasks, oldest first, with their times.
local function oldest_entries(count)
  local a = sorted_sets.range(indexes.keys.completed, nil, count)
  local b = sorted_sets.range(indexes.keys.cancelled, nil, count)
  local merged, in_a, in_b = {}, 1, 1
  for i = 1, math.min(count, (#a + #b) / 2) do
    local a_at, b_at = tonumber(a[in_a + 1]) or math.huge, tonumber(b[in_b + 1]) or math.huge
    if a_at < b_at or a_at == b_at and a[in_a] < b[in_b] then
      merged[i], in_a = { index = "completed", entry = a[in_a], at = a_at }, in_a + 2
    else
      merged[i], in_b = { index = "cancelled", entry = b[in_b], at = b_at }, in_b + 2
    end
  end
  return merged
end

-- Returns how many tasks have expired.
local function expire_by_count(is_creating)
  local excess = tx.read("ZCARD", indexes.keys.completed)
    + tx.read("ZCARD", indexes.keys.cancelled)
    - setting("keep_count", 100000)
  local oldest = excess > 0 and oldest_entries(math.min(excess, tx.SLICE)) or {}
  for i, each in ipairs(oldest) do
    if each.at > tx.now - MIN_AGE_MS then
      return i - 1
    end
    local task = lost.task_at(each.index, each.entry)
    if task then
      retention.expire(task, is_creating)
    end
  end
  return #oldest
end

-- The first stage of the cap, for the oldest work that is whole. Returns whether there was any.
local function trim_oldest()
  local name, ended_at = sizes.oldest("whole")
  local task, run = sweep.owner_of_entry(name)
  if run then
    run_retention.trim(run, ended_at)
  elseif task then
    trim(task)
    measure.alone(task)
  end
  return name ~= nil
end

-- The second stage: the oldest records go, whether of a task or of a trimmed run. `oldest` is from
-- `oldest_entries`. Returns whether anything was old enough.
local function expire_oldest(oldest, is_creating)
  local name, ended_at = sizes.oldest("trimmed")
  local task_at = oldest[1] and oldest[1].at or math.huge
  if math.min(ended_at, task_at) > tx.now - MIN_AGE_MS then
    return false
  elseif ended_at <= task_at then
    local _, run = sweep.owner_of_entry(name)
    if run then
      run_retention.expire(run)
    end
    return true
  end
  local each = table.remove(oldest, 1)
  local task = lost.task_at(each.index, each.entry)
  if task then
    retention.expire(task, is_creating)
  end
  return true
end

-- Returns whether there is more to do.
local function keep_under_cap(is_creating)
  local cap, oldest = sizes.cap(), nil
  for _ = 1, tx.SLICE do
    if sizes.total() <= cap then
      return false
    elseif not trim_oldest() then
      oldest = oldest or oldest_entries(tx.SLICE)
      if not expire_oldest(oldest, is_creating) then
        return false
      end
    end
  end
  return true
end

local function measure_all()
  sizes.note_maxmemory()
  measure.reset_tally()
  local more = false
  for _, index in ipairs({ "completed", "cancelled", "failed" }) do
    more = measure.advance(index) or more
  end
  return more
end

-- Do a slice of the work that the cap needs, without waiting for housekeeping. Returns whether it
-- is all done.
function retention.apply_cap()
  local more = measure_all()
  more = run_retention.advance_listed() or more
  more = keep_under_cap(creating.any()) or more
  return not (more or sorted_sets.first(runs.TO_TIDY))
end

-- Do a slice of each part of retention. Returns whether more may be due.
function retention.advance()
  if not tx.format then -- Nothing has been stored in this namespace.
    return false
  end
  local more = sweep.advance()
  local unblocked, is_creating = creating.unblocked(tx.SLICE), creating.any()
  for _, id in ipairs(unblocked) do
    erase.resume(id)
  end
  -- The count is read as stored, so it is right only if no task has just left the indexes.
  local expired = expire_by_age(is_creating)
  expired = expired > 0 and expired or expire_by_count(is_creating)
  return not retention.apply_cap() or more or #unblocked + expired > 0
end

return retention
