-- Task records, and the other keys of a task. docs/storage.md explains the fields.
local counters = require("storage.counters")
local hashes = require("storage.hashes")
local lists = require("storage.lists")
local names = require("storage.names")
local records = require("storage.records")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local strings = require("storage.strings")
local text = require("storage.text")
local tx = require("storage.transaction")

-- stylua: ignore
local NUMERIC = {
  max_failures = true, max_deferrals = true, backoff_ms = true, max_backoff_ms = true,
  timeout_ms = true, stall_timeout_ms = true, max_followups = true, not_before = true,
  serial = true, enqueued_at = true, ready_at = true, due_at = true, finished_at = true,
  attempt = true, failures = true, deferrals = true, outages = true,
  claimed_at = true, claim_ticket = true, lease_ms = true, progress_at = true, last_update = true,
  outage_claim_ticket = true, outage_ticket = true, followups = true, heirs = true,
  link_from = true, notify_from = true, release_from = true, recheck_from = true,
  max_steps = true, step_count = true, last_step = true, new_steps = true, step_bytes = true,
  free_restarts = true, forget_from = true, subtasks_from = true, failed_below = true, depth = true,
  unread = true, unread_bytes = true, emitted = true, size = true,
  stream_cursor = true, stream_bytes = true, stream_trimmed = true,
  expires_at = true, blocked_until = true, held_at = true, held_attempt = true,
  oldest_failures = true,
}

-- Records leave these out, so they are part of the stored format: a change needs a migration.
local DEFAULTS = {
  state = "ready",
  max_failures = 3,
  max_deferrals = 50,
  backoff_ms = 10000,
  max_backoff_ms = 600000,
  timeout_ms = 3600000,
  lease_ms = 30000,
  attempt = 0,
  failures = 0,
  deferrals = 0,
  outages = 0,
  followups = 0,
  heirs = 0,
  spent = "0",
  max_steps = 10000,
  step_count = 0,
  last_step = 0,
  new_steps = 0,
  step_bytes = 0,
  free_restarts = 0,
  failed_below = 0,
  depth = 0,
  unread = 0,
  unread_bytes = 0,
  emitted = 0,
  stream_bytes = 0,
}

local tasks = records.of_kind("task", NUMERIC, DEFAULTS)

tasks.NUMERIC, tasks.DEFAULTS = NUMERIC, DEFAULTS
tasks.FINISHED = { completed = true, failed = true, cancelled = true }

-- A record leaves out an `index` that its state implies. A loaded one always has it.
local IMPLIED_INDEX = {
  claimed = "running",
  in_progress = "running",
  completed = "completed",
  failed = "failed",
  cancelled = "cancelled",
}

function tasks.after_read(task, is_changed)
  if is_changed or not task.index then
    task.index = IMPLIED_INDEX[task.state] or task.index
  end
end

function tasks.before_write(task)
  if task.index == IMPLIED_INDEX[task.state] then
    task.index = nil
  end
end

-- The keys `<part>:<id>` that go with a task. One with a flag exists only if the record has that.
tasks.PARTS = {
  payload = { type = "string" },
  result = { type = "string" },
  checkpoint = { type = "string" },
  output = { type = "hash" },
  history = { type = "list", flag = "has_history" },
  notes = { type = "list", flag = "has_notes" },
  staged = { type = "list", flag = "spawning" },
  staged_ids = { type = "set", flag = "spawning" },
  parents = { type = "zset", flag = "has_parents" },
  awaited = { type = "set", flag = "has_parents" },
  broken = { type = "set", flag = "has_parents" },
  unlinked = { type = "string", flag = "link_from" },
  steps = { type = "hash", flag = "has_steps" },
  step_order = { type = "zset", flag = "has_steps" },
  effects = { type = "string", flag = "has_steps" },
  waits = { type = "zset", flag = "has_steps" },
  wait_terms = { type = "hash", flag = "has_steps" },
  watching = { type = "zset", flag = "has_steps" },
  subtasks = { type = "zset", flag = "has_subtasks" },
  waited_by = { type = "zset", flag = "parts" },
  signals = { type = "hash", flag = "has_signals" },
  stream = { type = "zset", flag = "stream_cursor" },
  printed = { type = "zset", flag = "stream_cursor" },
}
local MODULES = { string = strings, hash = hashes, list = lists, set = sets, zset = sorted_sets }

-- `task` is nil if its record was lost. In `parts`, a later release names the keys that it added.
-- `except` may have names of parts to leave, as its keys.
function tasks.delete_parts(id, task, except)
  for name, part in next, tasks.PARTS do
    local flag = task and part.flag
    if (not flag or task[flag]) and not (except and except[name]) then
      MODULES[part.type].delete(name .. ":" .. id)
    end
  end
  if task and task.parts then
    for _, name in ipairs(text.words(task.parts)) do
      if not (except and except[name]) then
        tx.delete(name .. ":" .. id)
      end
    end
  end
end

-- A task as users see it: one that is being erased is already gone.
function tasks.find(id)
  local task = tasks.load(id)
  return task and not task.erasing and task or nil
end

-- Is `token` the claim of the task's open attempt? This is the fence.
function tasks.is_claimed_by(task, token)
  return task.token == token and (task.index or IMPLIED_INDEX[task.state]) == "running"
end

function tasks.load_if_claimed_by(id, token)
  local task = tasks.load(id)
  return task and tasks.is_claimed_by(task, token) and task or nil
end

-- A runner never sees its token, but an attempt's number names the claim as well.
function tasks.load_if_running(id, attempt)
  local task = tasks.load(id)
  local is_open = task and task.attempt == tonumber(attempt) and task.index == "running"
  return is_open and not task.revoked and task or nil
end

-- The counters of the task's queue.
function tasks.sums(task)
  return counters.of(names.lanes[task.lane].queue)
end

-- The task that spawned this one, unless it has gone, and perhaps left its id to another.
function tasks.spawner_of(task)
  local spawner = task.spawner and tasks.load(task.spawner)
  return spawner and spawner.serial < task.serial and spawner or nil
end

-- Did `spawner` start the task, and not forget it since?
function tasks.is_own_subtask(task, spawner)
  return not task.forgotten and tasks.spawner_of(task) == spawner
end

function tasks.has_expired(task)
  return task.expires_at and task.expires_at <= tx.now
end

function tasks.forget_outages(task)
  task.outages, task.blamed, task.outage_claim_ticket, task.outage_ticket = nil, nil, nil, nil
end

-- The id of the unfinished task that holds a unique key.
function tasks.unique_holder(key)
  local id = hashes.get("unique", key)
  local task = id and tasks.load(id)
  return task and task.unique == key and not tasks.FINISHED[task.state] and id or nil
end

function tasks.hold_unique(id, key)
  hashes.set("unique", key, id)
end

function tasks.free_unique(key)
  hashes.set("unique", key, nil)
end

return tasks
