-- A call with `debounce` meets the task that has its unique key.
--
-- If that task has yet to start, it absorbs the call: it takes the call's arguments, and waits
-- longer. Otherwise the call becomes a new task, which takes over the key and has the old task as
-- its parent. It starts when that is at rest (storage/rest.lua), so their attempts never overlap.
-- A claim and an enqueue are each one script, so an enqueue is never lost between them.
--
-- So the tasks of one key form a chain, which the hash `unique` records. The newest holds `KEY`.
-- Each of the others holds `KEY<tab>ID`, where ID is the task that waits for it. No user's key has
-- a tab. When a task in the chain comes to rest, the task that it waited for takes its place.
local expiries = require("scheduling.expiries")
local link_parents = require("transitions.link_parents")
local names = require("storage.names")
local readiness = require("scheduling.readiness")
local rest = require("storage.rest")
local runs = require("storage.runs")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

-- Without `max_debounce`, a task is postponed for at most this many times its `debounce`.
local DEFAULT_MAX_FACTOR = 10

local debounce = {}

-- Would the task do the call's work? A subtask may be cancelled with its spawner, so it absorbs
-- only that spawner's calls.
local function can_absorb(task, record)
  return task.attempt == 0
    and not tasks.FINISHED[task.state]
    and task.debounce_ms
    and names.lanes[task.lane].handler == names.lanes[record.lane].handler
    and task.tenant == record.tenant
    and task.sequence == record.sequence
    and task.spawner == record.spawner
    and not runs.is_cancelled(task)
end

local function postpone(task, record)
  local longest_ms = record.max_debounce_ms or DEFAULT_MAX_FACTOR * record.debounce_ms
  local at = math.min(record.not_before, task.enqueued_at + longest_ms)
  if at > math.max(task.not_before or 0, tx.now) then
    task.not_before = at
    readiness.update(task)
  end
end

-- The first call's deadline must not cancel the work of a later call.
local function renew_expiry(task, record)
  if task.expires_at then
    expiries.remove(task.id)
  end
  task.expires_at = tonumber(record.expires_at)
  if task.expires_at then
    expiries.add(task.id, task.expires_at)
  end
end

local function key_ahead_of(id, key)
  return key .. "\t" .. id
end

local function move(task, key)
  tasks.free_unique(task.unique)
  task.unique = key
  tasks.take_unique(task.id, key)
end

-- `record` has the fields that the call's own task would have. Returns the id of the task that has
-- absorbed the call. Or else returns nil, and the id of the task that a new one must wait for.
function debounce.meet(id, payload, record)
  local task = tasks.listed_holder(record.unique)
  if not task then
    return nil
  elseif not can_absorb(task, record) then
    rest.await(task)
    move(task, key_ahead_of(id, record.unique))
    return nil, task.id
  end
  strings.set("payload", task.id, payload)
  task.headers, task.key_seed = record.headers, record.key_seed
  renew_expiry(task, record)
  postpone(task, record)
  return task.id
end

-- Take a task that has come to rest out of its chain. Say that C waits for B, which waits for A,
-- and B is cancelled. Then A takes B's place, and C waits for A.
--
-- Call this for any task with a unique key, while it still has `awaits_rest`.
function debounce.give_up_key(task)
  local place = task.unique
  local key, next_id = string.match(place, "^([^\t]*)\t?(.*)$")
  local holder = tasks.listed_holder(place)
  task.unique = key -- A retry must compete for the key itself.
  if holder and holder ~= task then -- A call with no `debounce` has taken the key meanwhile.
    return
  end
  tasks.free_unique(place)
  local ahead = task.debounce_ms and tasks.listed_holder(key_ahead_of(task.id, key))
  if ahead then
    move(ahead, place)
    local behind = next_id ~= "" and tasks.load(next_id)
    if behind and behind.awaiting then
      link_parents.add(behind, ahead)
    end
  end
end

return debounce
