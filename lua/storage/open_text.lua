-- Which entries of a task's stream still count after its attempt has been cut short.
--
-- What a step has emitted is open until the step completes, since the step may have to run again.
-- `stream_open` is the cursor before the first open entry. The next attempt voids all that follows
-- `stream_kept`, which therefore never passes `stream_open`.
--
-- Other steps may complete meanwhile, and their text would be voided too. So the runner sends
-- copies of it (see rtq/_replay/step_text.py), with which the next attempt's stream begins. They
-- are rows of `marks:<id>`, with scores that are below any cursor.
local stream_rows = require("storage.stream_rows")
local text = require("storage.text")

local BEFORE_COPIES = -2 ^ 20

local open_text = {}

function open_text.add_copy(task, values, count)
  task.stream_copies = (task.stream_copies or 0) + 1
  stream_rows.add_mark(task, { count = count, cursor = BEFORE_COPIES + task.stream_copies }, values)
end

-- Remove the copies, and return those that count, each as { values, count }.
function open_text.take_copies(task)
  local copies, last = {}, BEFORE_COPIES + (task.stream_copies_kept or 0)
  if task.stream_copies then
    local freed = stream_rows.trim("marks:" .. task.id, BEFORE_COPIES, function(row, cursor)
      local fields, body_at = text.row(row)
      copies[#copies + 1] = cursor <= last and { string.sub(row, body_at), fields.count + 0 } or nil
      return cursor < 0
    end)
    task.mark_bytes = task.mark_bytes - freed
    task.stream_copies, task.stream_copies_kept = nil, nil
  end
  return copies
end

-- No replay will make the entries so far again, except for those that are open.
function open_text.keep(task)
  task.stream_kept = task.stream_kept and (task.stream_open or task.stream_cursor)
  if task.stream_open then
    task.stream_copies_kept = task.stream_copies
  elseif task.stream_kept then
    task.stream_copies_kept, task.stream_open_marks = nil, nil
    open_text.take_copies(task)
  end
end

function open_text.begin(task)
  if task.stream_copies then -- They are of entries that come before the new `stream_open`.
    open_text.keep(task)
  end
  task.stream_open = math.max(task.stream_cursor or 0, stream_rows.start_of(task.attempt))
end

function open_text.finish(task)
  task.stream_open = nil
end

return open_text
