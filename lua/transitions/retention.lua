-- Ends the retention of finished tasks: by age, and for completed and cancelled ones also by their
-- number and size. A task in a run then waits for the rest of the run (see run_retention.lua).
local creating = require("storage.creating")
local dropped = require("storage.dropped")
local erase = require("transitions.erase")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local late_endings = require("transitions.late_endings")
local lost = require("scheduling.lost")
local measure = require("transitions.measure")
local run_retention = require("transitions.run_retention")
local runs = require("storage.runs")
local settle_retention = require("transitions.settle_retention")
local sizes = require("storage.sizes")
local sorted_sets = require("storage.sorted_sets")
local sweep = require("transitions.sweep")
local tasks = require("storage.tasks")
local trim = require("transitions.trim")
local tx = require("storage.transaction")

-- No task expires sooner, so that a client can read its result, and a repeated enqueue finds it.
local MIN_AGE_MS = 5 * 60 * 1000

-- A dropped task's id is far cheaper to forget than a task is to erase, so a slice has more.
local IDS_PER_SLICE = 16 * tx.SLICE
-- Follow-ups that are still being created may name a dropped task, so its id waits this long.
local MAX_CREATING_MS = 3600 * 1000
local BYTES_PER_ID = 200

local retention = {}

local function setting(name)
  return hashes.number("meta", name) or settle_retention.DEFAULTS[name]
end

-- End a finished task's retention.
function retention.expire(task)
  local run = task.run and not runs.has_expired(task) and runs.of(task)
  if run then
    run_retention.note_expiry(run, task)
  else
    erase.expire(task)
  end
end

local function expire_entry(each)
  local task = lost.task_at(each.index, each.entry)
  if task then
    retention.expire(task)
  end
end

-- Append the entries of an index that are older than `age_ms` to `into`, until that has a slice.
local function add_oldest(into, index, age_ms)
  local cutoff, room = tx.now - math.max(age_ms, MIN_AGE_MS), tx.SLICE - #into
  for _, entry in ipairs(sorted_sets.members_up_to(indexes.keys[index], cutoff, room)) do
    into[#into + 1] = { index = index, entry = entry }
  end
end

-- Returns how many tasks have expired.
local function expire_by_age()
  local due, completed_ms = {}, setting("keep_completed_ms")
  add_oldest(due, "failed", setting("keep_failed_ms"))
  add_oldest(due, "cancelled", completed_ms)
  add_oldest(due, "completed", completed_ms)
  for _, each in ipairs(due) do
    expire_entry(each)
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
local function expire_by_count()
  local excess = tx.read("ZCARD", indexes.keys.completed)
    + tx.read("ZCARD", indexes.keys.cancelled)
    - setting("keep_count")
  local oldest = excess > 0 and oldest_entries(math.min(excess, tx.SLICE)) or {}
  for i, each in ipairs(oldest) do
    if each.at > tx.now - MIN_AGE_MS then
      return i - 1
    end
    expire_entry(each)
  end
  return #oldest
end

-- End the retention of tasks with `keep=False` that have lingered. Returns how many.
local function expire_lingering()
  local ids = sorted_sets.members_up_to(dropped.LINGERING, tx.now - MIN_AGE_MS, tx.SLICE)
  for _, id in ipairs(ids) do
    local task = tasks.load(id)
    sorted_sets.remove(dropped.LINGERING, id)
    if task and task.drop and task.index == "completed" then
      retention.expire(task)
    end
  end
  return #ids
end

-- Random ids are remembered for `MIN_AGE_MS`. Given ones have a completed task's retention, by age,
-- number and size. Returns whether more may be due.
local function forget_dropped_ids()
  local old_at = tx.now - (creating.any() and MAX_CREATING_MS or MIN_AGE_MS)
  local most = math.min(setting("keep_count"), math.floor(sizes.cap() / BYTES_PER_ID))
  local excess = math.min(dropped.count("given") - most, IDS_PER_SLICE)
  local expired_at = math.min(tx.now - setting("keep_completed_ms"), old_at)
  local given = dropped.forget_oldest("given", expired_at, IDS_PER_SLICE)
  given = given + (excess > given and dropped.forget_oldest("given", old_at, excess - given) or 0)
  return math.max(given, dropped.forget_oldest("random", old_at, IDS_PER_SLICE)) == IDS_PER_SLICE
end

-- The cap's first stage: trim the oldest untrimmed task or run. Returns whether there was one.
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

-- The cap's second stage: expire the oldest task or trimmed run. `oldest` is from `oldest_entries`.
-- Returns whether anything was old enough.
local function expire_oldest(oldest)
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
  expire_entry(table.remove(oldest, 1))
  return true
end

-- Returns whether there is more to do.
local function keep_under_cap()
  local cap, oldest = sizes.cap(), nil
  for _ = 1, tx.SLICE do
    if sizes.total() <= cap then
      return false
    elseif not trim_oldest() then
      oldest = oldest or oldest_entries(tx.SLICE)
      if not expire_oldest(oldest) then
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
  return more or late_endings.repair_purged()
end

-- Do a slice of measuring, and of trimming and expiring for the cap. Returns whether all is done.
function retention.apply_cap()
  local more = measure_all()
  more = run_retention.advance_listed() or more
  more = keep_under_cap() or more
  return not (more or sorted_sets.first(runs.TO_TIDY))
end

-- Do a slice of each part of retention. Returns whether more may be due.
function retention.advance()
  if not tx.format then -- Nothing has been stored in this namespace.
    return false
  end
  local more = sweep.advance()
  more = tx.rare_flags and forget_dropped_ids() or more
  local unblocked = creating.unblocked(tx.SLICE)
  for _, id in ipairs(unblocked) do
    erase.resume(id)
  end
  -- `expire_by_count` reads stored sizes, which are out of date if tasks have just expired.
  local expired = expire_lingering()
  expired = expired > 0 and expired or expire_by_age()
  expired = expired > 0 and expired or expire_by_count()
  return not retention.apply_cap() or more or #unblocked + expired > 0
end

return retention
