-- `marks:<id>` has the rows of a task's stream that rtq itself adds (see streams.lua). They have a
-- key of their own, because release 1.1 would show each as a gap.
--
--   question, answer   the body is the row of the question's step
--   attempt            the body is the cursor after which the earlier entries are void
local digits = require("storage.digits")
local steps = require("storage.steps")
local stream_rows = require("storage.stream_rows")
local streams = require("storage.streams")
local text = require("storage.text")
local tx = require("storage.transaction")

local stream_marks = {}

local function add(task, fields, body)
  task.parts = text.with_word(task.parts, "marks")
  task.mark_bytes = (task.mark_bytes or 0) + stream_rows.add("marks:" .. task.id, fields, body)
end

-- `kind` is "question" or "answer". A replay repeats neither, so no later attempt may void it.
function stream_marks.add_step(task, kind, key)
  add(task, streams.next_row(task, kind, 1, 0), steps.row(task, key))
  streams.keep(task)
  task.streamed_question = kind == "question" and key or nil
end

-- A step's try has failed, and another will stream its text anew. `stream_try` is where that text
-- began, unless `stream_kept` is later.
function stream_marks.void_try(task)
  local kept = task.stream_kept and math.max(task.stream_kept + 0, (task.stream_try or 0) + 0)
  if kept and kept < task.stream_cursor then
    add(task, streams.next_row(task, "attempt", 1, 0), digits[kept])
  end
end

-- The task's next attempt is about to begin.
function stream_marks.before_attempt(task)
  task.stream_try = nil
  local asked = task.streamed_question and steps.load(task, task.streamed_question)
  if asked and asked.ended_at and not asked.failed then -- A client of release 1.1 answered it.
    stream_marks.add_step(task, "answer", asked.key)
  end
  if task.stream_kept and task.stream_kept + 0 < task.stream_cursor then
    local cursor = stream_rows.start_of(task.attempt + 1)
    local fields = { kind = "attempt", count = 0, cursor = cursor, at = tx.now }
    add(task, fields, digits[task.stream_kept + 0])
  end
end

return stream_marks
