-- A task's stream: what its attempts emit and print, for anyone to follow.
--
-- An entry's cursor is its attempt's number times 2^32, plus its place in that attempt. Emitted
-- values are rows of `stream:<id>` (see stream_rows.lua). Output has a key and a limit of its own
-- (see outputs.lua), as have questions (see stream_marks.lua). Readers merge them by cursor.
local hints = require("storage.hints")
local sequences = require("storage.sequences")
local stream_rows = require("storage.stream_rows")
local tx = require("storage.transaction")

local MAX_BYTES = 8 * 1024 * 1024

local streams = {}

-- Send a hint to any clients that follow the task's stream.
function streams.announce(id, task)
  if task.followed then
    hints.add("results", "stream " .. id)
  end
  if task.sequence then
    sequences.announce(task.sequence)
  end
end

-- The fields of a row for the next `count` entries. `dropped` entries before them were lost.
function streams.next_row(task, kind, count, dropped)
  local before = math.max(task.stream_cursor or 0, stream_rows.start_of(task.attempt))
  task.stream_cursor, task.stream_kept = before + dropped + count, task.stream_kept or before
  streams.announce(task.id, task)
  return { kind = kind, count = count, cursor = task.stream_cursor, at = tx.now }
end

-- Append `count` encoded values, and make room for them by removing the oldest.
function streams.emit(task, values, count, dropped)
  local key, fields = "stream:" .. task.id, streams.next_row(task, "emit", count, dropped)
  task.stream_bytes = task.stream_bytes + stream_rows.append(key, fields, values)
  local excess = task.stream_bytes - MAX_BYTES
  if excess > 0 then
    local freed, last = stream_rows.trim(key, 0, function(_, cursor, freed)
      return freed < excess and cursor < fields.cursor
    end)
    -- If too little could be freed, the key was lost and `stream_bytes` is too high. Reset it, or
    -- every new row would be trimmed.
    task.stream_bytes = freed < excess and #values or task.stream_bytes - freed
    task.stream_trimmed = last or task.stream_trimmed
  end
end

return streams
