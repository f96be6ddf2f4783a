-- Estimates of the memory that finished work takes. `meta` has the totals: `kept_bytes` for
-- completed and cancelled work, which has a cap, and `failed_bytes` for failed work, which has
-- none.
--
-- A lone task with nothing worth trimming keeps its estimate in its own field `size`. Any other
-- task has a `size` of 0, and it or its run has an entry in the hash `sizes`:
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

-- What this call adds to each total.
local get_changes = tx.table(function(changes, prefix)
  for field, bytes in next, changes do
    hashes.send_count(prefix .. "meta", field, bytes)
  end
end)

function sizes.total()
  return (hashes.number("meta", "kept_bytes") or 0) + (get_changes().kept_bytes or 0)
end

function sizes.failed()
  return (hashes.number("meta", "failed_bytes") or 0) + (get_changes().failed_bytes or 0)
end

-- Copy the server's `maxmemory` to `meta`, so that other calls need not ask for it.
function sizes.note_maxmemory()
  if memory.limit() ~= hashes.number("meta", "maxmemory") then
    hashes.set("meta", "maxmemory", memory.limit())
  end
end

function sizes.default_cap()
  local maxmemory = hashes.number("meta", "maxmemory")
  return maxmemory and math.floor(maxmemory / 2) or CAP_WITHOUT_MAXMEMORY
end

-- The most bytes of completed and cancelled work that retention keeps.
function sizes.cap()
  return hashes.number("meta", "keep_bytes") or sizes.default_cap()
end

local function length(part, task)
  return tx.read("STRLEN", part .. ":" .. task.id)
end

local function list_bytes(part, task)
  local bytes = 0
  for _, row in ipairs(tx.read("LRANGE", part .. ":" .. task.id, 0, -1)) do
    bytes = bytes + #row
  end
  tx.count_bytes(bytes)
  return bytes
end

local function lasting_bytes(task)
  local items = (task.has_parents and tx.read("ZCARD", "parents:" .. task.id) or 0)
    + (task.has_signals and tx.read("HLEN", "signals:" .. task.id) or 0)
    + (task.spawner and 1 or 0)
    + (task.turns and 2 or 0) -- Its row in its sequence's turns.
  return length("result", task)
    + (task.has_history and list_bytes("history", task) or 0)
    + (task.has_notes and list_bytes("notes", task) or 0)
    + (task.undo_bytes or 0)
    + BYTES_PER_ITEM * items
end

local function trimmable_bytes(task)
  local bytes = length("payload", task) + length("checkpoint", task) + task.unread_bytes
  if task.has_steps then
    bytes = bytes + task.step_bytes + BYTES_PER_ITEM * task.step_count + length("effects", task)
  end
  if task.stream_cursor then -- Output moves the cursor too.
    bytes = bytes + task.stream_bytes + outputs.bytes(task) + (task.mark_bytes or 0)
  end
  return bytes
end

-- The bytes that a task takes, and how many of them transitions/trim.lua would free.
function sizes.of(task)
  local trimmable = task.trimmed and 0 or math.floor(trimmable_bytes(task) * ROUNDING)
  return BYTES_PER_TASK + math.floor(lasting_bytes(task) * ROUNDING) + trimmable, trimmable
end

-- Like `sizes.of`, for a task that has only arguments and a result. It needs no loaded record.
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

-- The name of the class's entry that ended first, and when. For an empty class: nil and infinity.
function sizes.oldest(class)
  return sorted_sets.first("sized:" .. class)
end

-- Add the bytes of tasks that keep their estimate in `size`, and have no entry.
function sizes.count_small(bytes)
  add_to_total("whole", bytes)
end

-- Take the task's own estimate out of the totals.
function sizes.forget(task)
  if task.size == 0 then
    sizes.remove_entry(task.id)
  elseif task.size then
    add_to_total("whole", -task.size)
  end
  task.size = nil
end

return sizes
