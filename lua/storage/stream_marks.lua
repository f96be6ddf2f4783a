-- `marks:<id>` has the rows of a task's stream that rtq itself adds (see streams.lua). They have a
-- key of their own, because release 1.1 would show each as a gap.
--
--   question, answer   the body is the row of the question's step
--   attempt            the body is the cursor after which the earlier entries are void
local digits = require("storage.digits")
local open_text = require("storage.open_text")
local steps = require("storage.steps")
local stream_rows = require("storage.stream_rows")
local streams = require("storage.streams")
local text = require("storage.text")
local tx = require("storage.transaction")

local stream_marks = {}

-- `kind` is "question" or "answer". A replay repeats neither, so one that lies among open text is
-- listed in `stream_open_marks`, and is added again if that text is voided.
function stream_marks.add_step(task, kind, key)
  stream_rows.add_mark(task, streams.next_row(task, kind, 1, 0), steps.row(task, key))
  if task.stream_open then
    task.stream_open_marks = text.with_word(task.stream_open_marks, kind .. ":" .. key)
  end
  open_text.keep(task)
  task.streamed_question = kind == "question" and key or nil
end

local function add_voided_steps(task)
  local voided = text.words(task.stream_open_marks)
  task.stream_open_marks = nil
  for _, word in ipairs(voided) do
    local kind, key = string.match(word, "^(%a+):(.*)$")
    if steps.row(task, key) then
      stream_marks.add_step(task, kind, key)
    end
  end
end

-- A step is to be tried again within this attempt. The runner emits anew whatever else this voids.
function stream_marks.void_open_text(task)
  if task.stream_open then
    local fields = streams.next_row(task, "attempt", 1, 0)
    stream_rows.add_mark(task, fields, digits[task.stream_open + 0])
    add_voided_steps(task)
  end
end

local function void_unkept(task)
  local start = stream_rows.start_of(task.attempt + 1)
  local fields = { kind = "attempt", count = 0, cursor = start, at = tx.now }
  stream_rows.add_mark(task, fields, digits[task.stream_kept + 0])
  if task.stream_copies or task.stream_open_marks then
    task.stream_cursor = start
    for _, copy in ipairs(open_text.take_copies(task)) do
      streams.emit(task, copy[1], copy[2], 0)
      tx.count_bytes(#copy[1])
    end
    add_voided_steps(task)
    open_text.keep(task)
  end
end

-- The task's next attempt is about to begin.
function stream_marks.before_attempt(task)
  local asked = task.streamed_question and steps.load(task, task.streamed_question)
  if asked and asked.ended_at and not asked.failed then -- A client of release 1.1 answered it.
    stream_marks.add_step(task, "answer", asked.key)
  end
  open_text.finish(task)
  if task.stream_kept and task.stream_kept + 0 < task.stream_cursor then
    void_unkept(task)
  end
end

return stream_marks
