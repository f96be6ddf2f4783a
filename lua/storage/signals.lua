-- A task's unread signals, in order for each name. The hash `signals:<id>` has:
--
--   first <name>, last <name>   the positions of that name's oldest and newest signal
--   signal <name> <position>    "<ticket> <time> <value>"
--   key <key>                   set for each deduplication key that a sender has used
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

local MAX_UNREAD, MAX_UNREAD_BYTES = 10000, 64 * 1024 * 1024

local signals = {}

local function get(task, field)
  return hashes.get("signals:" .. task.id, field)
end

local function set(task, field, value)
  task.has_signals = "1"
  hashes.set("signals:" .. task.id, field, value)
end

local function first(task, name)
  return tonumber(get(task, "first " .. name)) or 1
end

local function slot(name, position)
  return "signal " .. name .. " " .. digits[position]
end

local function count(task, signal, sign)
  task.unread, task.unread_bytes = task.unread + sign, task.unread_bytes + sign * #signal.value
end

local function put(task, signal, position)
  local stored = string.format("%d %d ", signal.ticket, signal.at) .. signal.value
  set(task, slot(signal.name, position), stored)
  count(task, signal, 1)
end

function signals.has_room(task, value)
  return task.unread < MAX_UNREAD and task.unread_bytes + #value <= MAX_UNREAD_BYTES
end

function signals.has_key(task, key)
  return get(task, "key " .. key) ~= nil
end

-- A signal has a `name`, a `value`, a `ticket` and a time, `at`.
function signals.add(task, signal, key)
  local position = (get(task, "last " .. signal.name) or 0) + 1
  set(task, "last " .. signal.name, position)
  set(task, "key " .. key, "1")
  put(task, signal, position)
end

local function signal_at(task, name, position)
  local stored = get(task, slot(name, position)) or ""
  local ticket, at, value_at = string.match(stored, "^(%d+) (%d+) ()")
  return ticket
    and { name = name, ticket = ticket + 0, at = at + 0, value = string.sub(stored, value_at) }
end

-- The oldest unread signal with one of these names.
function signals.oldest(task, names)
  local oldest
  for _, name in ipairs(task.unread > 0 and names or {}) do
    local signal = signal_at(task, name, first(task, name))
    if signal and signal.ticket < (oldest and oldest.ticket or math.huge) then
      oldest = signal
    end
  end
  return oldest
end

-- One step of a scan: up to `per_name` unread signals for each name found, and the next cursor.
function signals.page(task, cursor, per_name)
  local key, found, bytes = "signals:" .. task.id, {}, 0
  local page = tx.read("HSCAN", key, cursor, "MATCH", "last *", "COUNT", 8 * tx.SLICE)
  for i = 1, #page[2], 2 do
    local name = string.match(page[2][i], "^last (.*)$")
    local from = first(task, name)
    for position = from, math.min(page[2][i + 1] + 0, from + per_name - 1) do
      local signal = bytes < tx.SLICE_BYTES and signal_at(task, name, position)
      if not signal then
        break
      end
      found[#found + 1], bytes = signal, bytes + #signal.value + 1000 -- Each read is work too.
    end
  end
  return found, page[1]
end

-- Remove the signal that `oldest` returned.
function signals.take(task, signal)
  local position = first(task, signal.name)
  set(task, slot(signal.name, position), nil)
  set(task, "first " .. signal.name, position + 1)
  count(task, signal, -1)
end

-- Make a received signal unread again. Concurrent waits may return theirs in any order, so the
-- signal is put behind any older ones.
function signals.put_back(task, signal)
  local position = first(task, signal.name) - 1
  set(task, "first " .. signal.name, position)
  while true do
    local following = get(task, slot(signal.name, position + 1))
    if not following or string.match(following, "^%d+") + 0 > signal.ticket then
      return put(task, signal, position)
    end
    set(task, slot(signal.name, position), following)
    position, tx.work_done = position + 1, tx.work_done + 1
  end
end

return signals
