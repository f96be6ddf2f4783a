-- A call with `debounce` meets the task that has its unique key.
--
-- If that task has yet to start, it absorbs the call: it takes the call's arguments, and waits
-- longer. Otherwise the call becomes a new task, which takes over the key and has the old task as
-- its parent. It starts when that is at rest (storage/rest.lua), so their attempts never overlap.
-- A claim and an enqueue are each one script, so an enqueue is never lost between them.
local expiries = require("scheduling.expiries")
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

-- `record` has the fields that the call's own task would have. Returns the id of the task that has
-- absorbed the call. Or else returns nil, and the id of the task that a new one must wait for.
function debounce.meet(payload, record)
  local task, overtaken = tasks.debounced_holders(record.unique)
  if not task then
    return nil, overtaken and overtaken.id
  elseif not can_absorb(task, record) then
    rest.await(task)
    tasks.overtake_unique(task)
    return nil, task.id
  end
  strings.set("payload", task.id, payload)
  task.headers = record.headers
  renew_expiry(task, record)
  postpone(task, record)
  return task.id
end

return debounce
