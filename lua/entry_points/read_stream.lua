-- Read the next rows of a task's stream (see storage/streams.lua).
--
-- Arguments: id, the cursor after which to begin
-- Reply, which is empty if there is no such task:
--   rows, printed   the rows of emitted values, and of output
--   attempt         the number of the latest attempt
--   trimmed         the cursor of the last emitted value that has been removed
--   more            if more entries follow, the cursor up to which the reply has them all
--   finished        set if the task has finished, and no more follow
local entry_point = require("entry_point")
local outputs = require("storage.outputs")
local stream_rows = require("storage.stream_rows")
local tasks = require("storage.tasks")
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

-- Rows of a key, until one reaches the cursor `enough`. If the page fills first, this also returns
-- the last cursor in it.
local function page(task, part, cursor, enough)
  local rows, tails, bytes = {}, {}, 0
  while cursor < enough do
    if #rows >= ROWS_PER_PAGE or bytes >= tx.SLICE_BYTES / 2 then
      return rows, cursor
    end
    local row, row_cursor = stream_rows.after(part .. ":" .. task.id, cursor)
    if not row then
      break
    end
    rows[#rows + 1], cursor = with_output_from_1_1(task, row, tails), row_cursor
    bytes = bytes + #rows[#rows]
  end
  return rows, nil
end

return entry_point.read(function(args)
  local task, after = tasks.find(args[1]), tonumber(args[2])
  if not task then
    return {}
  end
  local newest = task.stream_cursor or 0
  local printed, printed_up_to = page(task, "printed", after, newest)
  local rows, rows_up_to = page(task, "stream", after, printed_up_to or newest)
  local more = rows_up_to or printed_up_to
  return text.named({
    rows = rows,
    printed = printed,
    attempt = task.attempt,
    trimmed = task.stream_trimmed,
    more = more,
    finished = tasks.FINISHED[task.state] and not more,
  })
end)
