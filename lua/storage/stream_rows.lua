-- Sorted sets of stream entries, which are only ever appended to, packed and trimmed.
--
-- A row is lines of "name value", a blank line, and a body. It has `count` entries, and its score
-- is the `cursor` of the last. Each write adds a row. Redis spends far more on a row than on a
-- token, so a series of small rows is packed into one. A byte is therefore written at most twice.
--
-- A small row that is not packed yet has `loose`, its position in its series. A packed row has the
-- cursor of its `first` entry, and `pieces`, which lets readers recover the rows that it replaced.
-- Each of those is a word "MS,LENGTH,SKIPPED,COUNT":
--   MS        the time since the piece before
--   LENGTH    the length of its body
--   SKIPPED   the cursors between it and the piece before; left out if it is 0 and COUNT is 1
--   COUNT     its entries; left out if it is 1
local digits = require("storage.digits")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tx = require("storage.transaction")

local CURSORS_PER_ATTEMPT = 2 ^ 32
local ROW_OVERHEAD_BYTES = 200
local SMALL_BYTES = 512
local ROWS_PER_PACK = 128

local stream_rows = {}

-- The cursor before an attempt's first entry.
function stream_rows.start_of(attempt)
  return attempt * CURSORS_PER_ATTEMPT
end

function stream_rows.attempt_at(cursor)
  return math.floor(cursor / CURSORS_PER_ATTEMPT)
end

-- The first row with an entry after `cursor`, and that row's cursor.
function stream_rows.after(key, cursor)
  local row, row_cursor = unpack(sorted_sets.range(key, cursor + 1, 1))
  return row, tonumber(row_cursor)
end

local function bytes_of(row)
  return #row + ROW_OVERHEAD_BYTES
end

-- Add a row without packing anything. Returns the bytes that it takes.
function stream_rows.add(key, fields, body, pieces)
  -- `pieces` comes last, because release 1.1 looks for `count` only in a row's first 500 bytes.
  local row = text.lines(fields) .. (pieces and "\npieces " .. pieces or "") .. "\n\n" .. body
  sorted_sets.add(key, row, fields.cursor)
  return bytes_of(row)
end

-- Add a row to `marks:<id>` (see stream_marks.lua).
function stream_rows.add_mark(task, fields, body)
  task.parts = text.with_word(task.parts, "marks")
  task.mark_bytes = (task.mark_bytes or 0) + stream_rows.add("marks:" .. task.id, fields, body)
end

local function piece(ms, length, skipped, count)
  local word = digits[ms] .. "," .. digits[length]
  if count > 1 then
    return word .. "," .. digits[skipped] .. "," .. digits[count]
  end
  return skipped > 0 and word .. "," .. digits[skipped] or word
end

-- The last `length` rows, oldest first, or those of them that have not been trimmed.
local function loose_series(key, length)
  local series = {}
  for i, row in ipairs(sorted_sets.newest(key, length)) do
    local fields, body_at = text.row(row)
    if tonumber(fields.loose) ~= length + 1 - i then
      break
    end
    fields.row, fields.body = row, string.sub(row, body_at)
    table.insert(series, 1, fields)
  end
  return series
end

-- Replace the last `length` rows with one. Returns the change in bytes.
local function pack(key, length)
  local series = loose_series(key, length)
  local oldest, newest = series[1], series[#series]
  local first = oldest.cursor - oldest.count + 1
  local cursor, at, count, freed = first - 1, oldest.at, 0, 0
  local rows, pieces, bodies = {}, {}, {}
  for i, each in ipairs(series) do
    pieces[i] = piece(each.at - at, #each.body, each.cursor - each.count - cursor, each.count + 0)
    rows[i], bodies[i] = each.row, each.body
    cursor, at, count, freed =
      each.cursor + 0, each.at, count + each.count, freed + bytes_of(each.row)
  end
  sorted_sets.remove_between(key, first, cursor, rows)
  tx.work_done = tx.work_done + #rows / 16
  -- Release 1.1 numbers the values of an "emit" row in sequence. If output came between them, it
  -- would repeat some to a follower, so the row gets a kind that 1.1 shows as a gap.
  local is_scattered = newest.kind == "emit" and cursor - first + 1 > count
  local fields = {
    kind = is_scattered and "scattered_emit" or newest.kind,
    first = first,
    cursor = cursor,
    count = count,
    at = oldest.at,
    size = newest.size,
  }
  return stream_rows.add(key, fields, table.concat(bodies), table.concat(pieces, " ")) - freed
end

-- Add a row. If that ends a series of small rows, pack the series. Returns the change in bytes.
function stream_rows.append(key, fields, body)
  local last_row = sorted_sets.newest(key, 1)[1]
  local last = last_row and text.row(last_row) or {}
  local loose, change, is_small = tonumber(last.loose) or 0, 0, #body < SMALL_BYTES
  local continues_series = is_small
    and loose > 0
    and loose < ROWS_PER_PACK
    and stream_rows.attempt_at(last.cursor) == stream_rows.attempt_at(fields.cursor)
  if loose > 1 and not continues_series then
    change = pack(key, loose)
  end
  fields.loose = is_small and (continues_series and loose + 1 or 1) or nil
  return change + stream_rows.add(key, fields, body)
end

-- Remove rows, from the cursor `from` on, while `should_go(row, cursor, bytes freed so far)`.
-- Returns the bytes freed and, if any row went, the last cursor removed.
function stream_rows.trim(key, from, should_go)
  local rows, freed, last, page, at = {}, 0, nil, {}, 1
  while true do
    if not page[at] then -- One large row can push out thousands of small ones.
      page, at = sorted_sets.range(key, last and last + 1 or from, math.min(#rows + 1, tx.SLICE)), 1
    end
    local row, cursor = page[at], tonumber(page[at + 1])
    if not (row and should_go(row, cursor, freed)) then
      break
    end
    rows[#rows + 1], freed, last, at = row, freed + bytes_of(row), cursor, at + 2
  end
  if last then
    sorted_sets.remove_between(key, from, last, rows)
    tx.work_done = tx.work_done + #rows / 16
  end
  return freed, last
end

return stream_rows
