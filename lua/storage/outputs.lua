-- The output that attempts print.
--
-- `printed:<id>` has the text, as rows of the task's stream (see stream_rows.lua). A row's `size`
-- is how much its attempt had printed by the end of that row. The hash `output:<id>` has
--   "<attempt> size"  the length of all that the attempt has printed
--   "<attempt>"       empty; release 1.1 stored the tail of the attempt's output here
--   "bytes"           the memory that `printed:<id>` takes
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local stream_rows = require("storage.stream_rows")
local streams = require("storage.streams")
local text = require("storage.text")
local tx = require("storage.transaction")

local MAX_BYTES = 256 * 1024
-- An attempt's oldest rows are removed each time that it has printed this much more.
local TRIM_EVERY_BYTES = 16 * 1024
local ATTEMPTS_KEPT = 5
-- Each wait ends an attempt, so a task with steps keeps more attempts, in the same number of bytes.
local ATTEMPTS_KEPT_AFTER_WAITS = 100

local outputs = {}

function outputs.size(task, attempt)
  return hashes.number("output:" .. task.id, digits[attempt] .. " size") or 0
end

function outputs.tail_from_1_1(task, attempt)
  return hashes.get("output:" .. task.id, digits[attempt]) or ""
end

-- The rows' bodies that hold the last `length` bytes of an attempt's output, or as many of those as
-- are kept. The first may begin earlier, since an encrypted body cannot be cut.
function outputs.tail(task, attempt, length)
  local key, bodies = "printed:" .. task.id, {}
  local low = digits[stream_rows.start_of(attempt)]
  local high = stream_rows.start_of(attempt + 1) - 1
  local start = outputs.size(task, attempt) - math.min(length, MAX_BYTES)
  while true do
    -- stylua: ignore
    local row, cursor = unpack(
      tx.read("ZREVRANGEBYSCORE", key, digits[high], low, "WITHSCORES", "LIMIT", "0", "1")
    )
    if not row then
      return outputs.tail_from_1_1(task, attempt) .. table.concat(bodies)
    end
    local fields, body_at = text.row(row)
    if (tonumber(fields.size) or 0) <= start then
      return table.concat(bodies)
    end
    table.insert(bodies, 1, string.sub(row, body_at))
    high = cursor - 1
  end
end

-- The numbers of the attempts whose output is stored, newest first.
function outputs.attempts(task)
  local numbers = {}
  for _, field in ipairs(tx.read("HKEYS", "output:" .. task.id)) do
    numbers[#numbers + 1] = tonumber(field)
  end
  table.sort(numbers, function(a, b)
    return a > b
  end)
  return numbers
end

local function bytes_of_rows(task)
  return hashes.number("output:" .. task.id, "bytes") or 0
end

function outputs.bytes(task)
  local bytes = 0
  for _, attempt in ipairs(outputs.attempts(task)) do
    bytes = bytes + #outputs.tail_from_1_1(task, attempt)
  end
  return bytes + bytes_of_rows(task)
end

-- Remove the output of the oldest attempts, so that a new one fits. Returns the change in bytes.
local function make_room(task)
  local key, bytes, removed = "output:" .. task.id, MAX_BYTES, 0
  local kept = task.has_steps and ATTEMPTS_KEPT_AFTER_WAITS or ATTEMPTS_KEPT
  for i, attempt in ipairs(outputs.attempts(task)) do
    bytes = bytes + math.min(outputs.size(task, attempt), MAX_BYTES)
    if i >= kept or bytes > ATTEMPTS_KEPT * MAX_BYTES then
      hashes.set(key, digits[attempt], nil)
      hashes.set(key, digits[attempt] .. " size", nil)
      removed = math.max(removed, attempt)
    end
  end
  if removed == 0 then
    return 0
  end
  local freed, last = stream_rows.trim("printed:" .. task.id, 0, function(_, cursor)
    return stream_rows.attempt_at(cursor) <= removed
  end)
  -- A row without a body tells readers of the stream that output has been removed.
  local gap = { kind = "output", count = 1, cursor = last, at = tx.now }
  return last and stream_rows.add("printed:" .. task.id, gap, "") - freed or 0
end

-- Remove the rows that lie wholly within the attempt's first `size` bytes. Returns the bytes freed.
local function trim(task, size)
  local from = stream_rows.start_of(task.attempt)
  return (
    stream_rows.trim("printed:" .. task.id, from, function(row)
      return text.row(row).size + 0 <= size
    end)
  )
end

-- The attempt has printed `size` bytes so far, which end with `newest`. Append what is not stored.
-- If `newest` is encrypted, `clear_bytes` is its length in the clear, and it is stored whole.
function outputs.append(task, newest, size, clear_bytes)
  local key, field = "output:" .. task.id, digits[task.attempt]
  local stored_size, bytes = outputs.size(task, task.attempt), bytes_of_rows(task)
  if size <= stored_size then
    return
  elseif stored_size == 0 then
    bytes = bytes + make_room(task)
    hashes.set(key, field, "")
    task.parts = text.with_word(task.parts, "printed") -- So that release 1.1 erases it too.
  end
  local body = clear_bytes and newest
    or string.sub(newest, -math.min(size - stored_size, MAX_BYTES))
  local length = clear_bytes or #body
  local follows_gap = stored_size + length < size
  if follows_gap then -- Stored output is always one unbroken tail, so the older rows go.
    bytes = bytes - trim(task, size)
  elseif size > MAX_BYTES and size % TRIM_EVERY_BYTES < length then
    bytes = bytes - trim(task, size - MAX_BYTES)
  end
  local fields = streams.next_row(task, "output", 1, follows_gap and 1 or 0)
  fields.size = size
  hashes.set(key, "bytes", bytes + stream_rows.append("printed:" .. task.id, fields, body))
  hashes.set(key, field .. " size", size)
end

return outputs
