-- About how many bytes finished work holds. `meta` has the totals: `kept_bytes` for completed and
-- cancelled work, which has a cap, and `failed_bytes` for failed work, which has none.
--
-- A task that is in no run, and has nothing worth trimming, has its share of `kept_bytes` as its
-- `size`. Any other has a `size` of 0, and it or its run has an entry in the hash `sizes`:
--
--   <name>   "<class> <bytes> <how many of those bytes trimming would free>"
--
-- The name is a task's id, or "run <id>". The class is "failed", "whole" or "trimmed". The sorted
-- sets `sized:whole` and `sized:trimmed` have the names of those classes, by when each ended.
local hashes = require("storage.hashes")
local memory = require("storage.memory")
local outputs = require("storage.outputs")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local BYTES_PER_TASK, BYTES_PER_ITEM = 600, 150
-- Redis's allocator rounds a value up, by an eighth on average.
local ROUNDING = 1.125
local CAP_WITHOUT_MAXMEMORY = 1024 * 1024 * 1024

local sizes = {}

local function in_meta(field)
  return tonumber(hashes.get("meta", field))
end

-- What this call adds to each total. One command then serves a whole slice of tasks.
local get_changes = tx.table(function(changes, prefix)
  for field, bytes in next, changes do
    hashes.send_count(prefix .. "meta", field, bytes)
  end
end)

function sizes.total()
  return (in_meta("kept_bytes") or 0) + (get_changes().kept_bytes or 0)
end

function sizes.failed()
  return (in_meta("failed_bytes") or 0) + (get_changes().failed_bytes or 0)
end

-- Copy the server's `maxmemory` to `meta`, so that other calls need not ask for it.
function sizes.note_maxmemory()
  if memory.limit() ~= in_meta("maxmemory") then
    hashes.set("meta", "maxmemory", memory.limit())
  end
end

function sizes.default_cap()
  local maxmemory = in_meta("maxmemory")
  return maxmemory and math.floor(maxmemory / 2) or CAP_WITHOUT_MAXMEMORY
end

-- The size that retention allows.
function sizes.cap()
  return in_meta("keep_bytes") or sizes.default_cap()
end

local function length(part, task)
  return tx.read("STRLEN", part .. ":" .. task.id)
end

local function list_bytes(part, task)
  local bytes = 0
  for _, row in ipairs(tx.read("LRANGE", part .. ":" .. task.id, 0, -1)) do
    bytes = bytes + #row
  end
  tx.work_done = tx.work_done + bytes * tx.SLICE / tx.SLICE_BYTES
  return bytes
end

local function lasting_bytes(task)
  local items = (task.has_parents and tx.read("ZCARD", "parents:" .. task.id) or 0)
    + (task.has_signals and tx.read("HLEN", "signals:" .. task.id) or 0)
    + (task.spawner and 1 or 0)
  return length("result", task)
    + (task.has_history and list_bytes("history", task) or 0)
    + (task.has_notes and list_bytes("notes", task) or 0)
    + BYTES_PER_ITEM * items
end

local function trimmable_bytes(task)
  local bytes = length("payload", task) + length("checkpoint", task) + task.unread_bytes
  if task.has_steps then
    bytes = bytes + task.step_bytes + BYTES_PER_ITEM * task.step_count + length("effects", task)
  end
  if task.stream_cursor then -- Output moves the cursor too.
    bytes = bytes + task.stream_bytes + outputs.bytes(task)
  end
  return bytes
end

-- The bytes that a task holds, and how many of them transitions/trim.lua would free.
function sizes.of(task)
  local trimmable = task.trimmed and 0 or math.floor(trimmable_bytes(task) * ROUNDING)
  return BYTES_PER_TASK + math.floor(lasting_bytes(task) * ROUNDING) + trimmable, trimmable
end

-- The same, for a task that holds only its arguments and its result.
function sizes.of_plain(id)
  local prefix = tx.prefix
  local trimmable = math.floor(redis.call("STRLEN", prefix .. "payload:" .. id) * ROUNDING)
  local result = math.floor(redis.call("STRLEN", prefix .. "result:" .. id) * ROUNDING)
  return BYTES_PER_TASK + result + trimmable, trimmable
end

local function add_to_total(class, bytes)
  local field = class == "failed" and "failed_bytes" or "kept_bytes"
  local changes = get_changes()
  changes[field] = (changes[field] or 0) + bytes
end

function sizes.name_of_run(id)
  return "run " .. id -- No task's id has a space.
end

-- The id of the run that a name stands for, if it does.
function sizes.run_named(name)
  return string.match(name, "^run (.*)$")
end

-- The class and the two sizes in an entry, or nil if there is none.
function sizes.entry(name)
  local class, bytes, trimmable =
    string.match(hashes.get("sizes", name) or "", "^(%a+) (%d+) (%d+)")
  return class, tonumber(bytes), tonumber(trimmable)
end

function sizes.remove_entry(name)
  local class, bytes = sizes.entry(name)
  if class then
    add_to_total(class, -bytes)
    hashes.set("sizes", name, nil)
    sorted_sets.remove("sized:" .. class, name)
  end
end

function sizes.set_entry(name, class, ended_at, bytes, trimmable)
  sizes.remove_entry(name)
  add_to_total(class, bytes)
  hashes.set("sizes", name, string.format("%s %d %d", class, bytes, trimmable))
  if class ~= "failed" then
    sorted_sets.add("sized:" .. class, name, ended_at)
  end
end

-- The name in a class that ended first, and when. If there is none: nil, and infinity.
function sizes.oldest(class)
  return sorted_sets.first("sized:" .. class)
end

-- Count tasks that have these bytes as their `size`, and no entry.
function sizes.count_small(bytes)
  add_to_total("whole", bytes)
end

-- The task no longer counts on its own.
function sizes.forget(task)
  if task.size == 0 then
    sizes.remove_entry(task.id)
  elseif task.size then
    add_to_total("whole", -task.size)
  end
  task.size = nil
end

return sizes
