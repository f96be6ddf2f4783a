-- Reads the next rows of a task's stream (see streams.lua).
local outputs = require("storage.outputs")
local stream_rows = require("storage.stream_rows")
local text = require("storage.text")
local tx = require("storage.transaction")

local ROWS_PER_PAGE = 4 * tx.SLICE

-- Release 1.1 stored output as a row with a `length` and no body, which points into `output:<id>`.
local function with_output_from_1_1(task, row, tails)
  local fields = text.row(row)
  if not fields.length then
    return row
  end
  local attempt = stream_rows.attempt_at(fields.cursor)
  tails[attempt] = tails[attempt] or outputs.tail_from_1_1(task, attempt)
  local last = #tails[attempt] - (outputs.size(task, attempt) - fields.size)
  local first = math.max(last - fields.length + 1, 1)
  return row .. (last > 0 and string.sub(tails[attempt], first, last) or "")
end

-- Rows of a key, until one reaches the cursor `enough`, but none past `last_attempt`. If the page
-- fills first, this also returns the last cursor in it.
local function page(task, part, cursor, enough, last_attempt)
  local rows, tails, bytes = {}, {}, 0
  while cursor < enough do
    if #rows >= ROWS_PER_PAGE or bytes >= tx.SLICE_BYTES / 2 then
      return rows, cursor
    end
    local row, row_cursor = stream_rows.after(part .. ":" .. task.id, cursor)
    if not row or stream_rows.attempt_at(row_cursor) > last_attempt then
      break
    end
    rows[#rows + 1], cursor = with_output_from_1_1(task, row, tails), row_cursor
    bytes = bytes + #rows[#rows]
  end
  return rows, nil
end

-- What follows the cursor `after`, up to the end of `last_attempt`:
--   rows, printed, marks   the rows of emitted values, of output, and of stream_marks.lua
--   attempt                `last_attempt`
--   trimmed                the cursor of the last emitted value that has been removed
--   more                   if more entries follow, the cursor up to which this page has them all
return function(task, after, last_attempt)
  local newest, end_of_last = task.stream_cursor or 0, stream_rows.start_of(last_attempt + 1) - 1
  local found = { attempt = last_attempt, marks = {} }
  local up_to
  if task.mark_bytes then
    found.marks, found.more = page(task, "marks", after, end_of_last, last_attempt)
  end
  found.printed, up_to = page(task, "printed", after, found.more or newest, last_attempt)
  found.more = up_to or found.more
  found.rows, up_to = page(task, "stream", after, found.more or newest, last_attempt)
  found.more = up_to or found.more
  found.trimmed = task.stream_trimmed and math.min(task.stream_trimmed, end_of_last)
  return found
end
