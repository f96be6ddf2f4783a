-- Questions that a handler asks a person, one at a time. `task.question` is the key of that wait.
local digits = require("storage.digits")
local events = require("storage.events")
local steps = require("storage.steps")
local stream_marks = require("storage.stream_marks")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")
local waits = require("scheduling.waits")

local questions = {}

-- Release 1.1 names a question after its step's number, which a task never uses twice.
local function id_by_step(step)
  return "q" .. step.number
end

-- Questions are "1", "2" and so on, in the order in which they were posed. The count survives a
-- retry, so an answer cannot reach a later question. The ids do not begin with "q", because "q2"
-- would then mean the second question here, and the question at step 2 in release 1.1.
function questions.id_of(step)
  return step.ordinal or id_by_step(step)
end

function questions.has_id(step, id)
  return id == questions.id_of(step) or id == id_by_step(step)
end

function questions.pose(task, step)
  if not task.question then
    if not step.ordinal then
      task.questions_posed = (task.questions_posed or 0) + 1
      step.ordinal = digits[task.questions_posed]
      steps.save(task, step)
    end
    task.question = step.key
    stream_marks.add_step(task, "question", step.key)
    events.about_task("approval_needed", task, { question = questions.id_of(step) })
  end
end

-- The step of the question that can be answered now, if there is one.
function questions.posed(task)
  local step = task.question and not tasks.FINISHED[task.state] and steps.load(task, task.question)
  return step and (tonumber(step.ends_at) or math.huge) > tx.now and step or nil
end

function questions.answer(task, step, approved, note)
  step.approved = approved and "1" or nil
  step.value, step.ended_at = note, tx.now
  step.attempt = task.attempt + (task.index == "running" and 0 or 1) -- The attempt that reads it.
  steps.save(task, step)
  task.question = nil
  stream_marks.add_step(task, "answer", step.key)
  waits.wake(task, step.key)
end

return questions
