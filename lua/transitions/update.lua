-- What a running attempt writes. rtq/_attempts/writes.py has a class for each function here.
--
-- A function takes the task, the write's fields, and whether the write is new and not a repeat. It
-- may return fields for the reply. A field is text: a list is words, and a false flag is absent.
local evidence = require("transitions.evidence")
local forget_steps = require("transitions.forget_steps")
local open_text = require("storage.open_text")
local outputs = require("storage.outputs")
local spawn = require("transitions.spawn")
local spend = require("transitions.spend")
local step_cost = require("transitions.step_cost")
local step_needs = require("transitions.step_needs")
local step_tries = require("transitions.step_tries")
local steps = require("storage.steps")
local store_step = require("transitions.store_step")
local stream_marks = require("storage.stream_marks")
local streams = require("storage.streams")
local strings = require("storage.strings")
local text = require("storage.text")
local tx = require("storage.transaction")
local undos = require("storage.undos")
local wait = require("transitions.wait")
local waits = require("scheduling.waits")

local update = {}

function update.progress(task, write)
  task.progress, task.progress_at = write.message, tx.now
end

function update.output(task, write)
  if task.capture_output ~= "0" then
    outputs.append(task, write.newest, write.total_bytes + 0, tonumber(write.clear_bytes))
  end
end

update.print = update.output

function update.emit(task, write)
  local count, total = write.count + 0, write.total + 0
  if total > task.emitted then
    streams.emit(task, write.encoded, count, total - count - task.emitted)
    task.emitted = total
  end
end

function update.checkpoint(task, write, is_new)
  if is_new and strings.get("checkpoint", task.id) ~= write.value then
    strings.set("checkpoint", task.id, write.value)
    open_text.keep(task)
    evidence.progress(task)
  end
end

-- The runner has found that a checkpoint is the same as the stored one.
function update.same_checkpoint() end

update.spend = spend.report

function update.cost(task, write, is_new)
  if is_new then
    step_cost.report(task, write.key, write.amount)
  end
end

function update.healthy(task, write, is_new)
  if is_new then
    evidence.healthy(task, write.resource)
  end
end

function update.outage(task, write, is_new)
  if is_new then
    local retry_after_ms = write.retry_after_ms and write.retry_after_ms + 0
    evidence.outage(task, write.resource, retry_after_ms, write.is_news ~= nil)
  end
end

function update.used(task, write, is_new)
  if is_new then
    step_needs.correct(task, write.within, write.resource, write.amount + 0)
  end
end

function update.effects(task, write, is_new)
  if is_new then
    strings.set("effects", task.id, write.effects)
    task.has_steps = "1"
    open_text.keep(task)
  end
end

function update.forget(task, write, is_new)
  if is_new then
    forget_steps.by_key(task, text.words(write.keys))
    task.runs_again = write.runs_again ~= "" and write.runs_again or task.runs_again
  end
end

-- The reply has the `keys` of waits that can end, and `next_in_ms`, until the first deadline.
function update.due(task)
  local at = waits.due_at(task)
  return { keys = waits.due(task), next_in_ms = at and math.max(at - tx.now, 0) }
end

-- A step that has failed before has its row already.
function update.require_room(task, write)
  if steps.room(task) <= 0 and not steps.row(task, write.key) then
    store_step.require_room(task)
  end
end

function update.begin_text(task, _, is_new)
  if is_new then
    open_text.begin(task)
  end
end

function update.copy_text(task, write, is_new)
  if is_new then
    open_text.add_copy(task, write.encoded, write.count)
  end
end

function update.void_text(task, _, is_new)
  if is_new then
    stream_marks.void_open_text(task)
  end
end

function update.end_text(task, _, is_new)
  if is_new then
    open_text.finish(task)
  end
end

function update.start_try(task, write, is_new)
  return step_tries.start(task, write.key, write.fields, text.fields(write.terms), is_new)
end

function update.end_try(task, write, is_new)
  if is_new then
    step_tries.finish(task, write)
  end
  return { room = steps.room(task) }
end

-- A repeat only reads the step, since a later write of its batch may have forgotten it.
function update.step(task, write, is_new)
  if is_new and write.ending then
    step_tries.finish(task, write)
  end
  local step = is_new and store_step.result(task, write.key, write.fields, write.value)
    or steps.load(task, write.key)
    or {}
  if is_new and write.undo then
    -- A step that has passed `max_steps` is not stored, but it has had its effect.
    local done = step.key and step or { key = write.key, number = 0 }
    undos.push(task, done, write.undo, write.payload, text.fields(write.ending))
  end
  local reply = { number = step.number, after = step.after, ended_at = step.ended_at }
  reply.room, reply.due = steps.room(task), write.ending and waits.due(task)
  return reply
end

function update.cancel(task, write, is_new)
  if is_new then
    store_step.cancel(task, write.key, write.fields, write.value)
  end
  return { room = steps.room(task) }
end

function update.amend(task, write, is_new)
  if is_new then
    store_step.amend(task, write.key, write.fields)
  end
  return { room = steps.room(task) }
end

-- The reply to a spawn or a wait also has the call's `row`, and the `room` left for more calls.
local function with_row(task, write, reply)
  reply = reply or {}
  reply.row, reply.room = steps.row(task, write.key), steps.room(task)
  return reply
end

function update.spawn(task, write, is_new)
  local call = { write.id, write.lane, write.payload, write.options, write.after }
  return with_row(task, write, is_new and spawn(task, write.key, write.fields, call))
end

function update.sleep(task, write)
  return with_row(task, write, wait.sleep(task, write.key, write.fields))
end

function update.ask(task, write)
  return with_row(task, write, wait.ask(task, write.key, write.fields))
end

function update.receive(task, write)
  local names = text.words(write.names)
  return with_row(task, write, wait.receive(task, write.key, write.fields, names))
end

function update.wait_for(task, write)
  local ids = text.words(write.ids)
  return with_row(task, write, wait.tasks(task, write.key, write.fields, ids, write.spare))
end

return update
