-- What a running attempt writes. Each function takes the task, a value, a number and a list of more
-- arguments, and may return fields for the reply.
local evidence = require("transitions.evidence")
local forget_steps = require("transitions.forget_steps")
local limits = require("scheduling.limits")
local outputs = require("storage.outputs")
local spawn = require("transitions.spawn")
local spend = require("transitions.spend")
local steps = require("storage.steps")
local store_step = require("transitions.store_step")
local streams = require("storage.streams")
local strings = require("storage.strings")
local tx = require("storage.transaction")
local wait = require("transitions.wait")
local waits = require("scheduling.waits")

local update = {}

-- The numbers of writes that wait for an answer rise within an attempt, which exposes a repeat.
local function is_new(task, number)
  if number <= (task.last_update or 0) then
    return false
  end
  task.last_update = number
  return true
end

function update.checkpoint(task, value, number)
  if is_new(task, number) and strings.get("checkpoint", task.id) ~= value then
    strings.set("checkpoint", task.id, value)
    evidence.progress(task)
  end
end

function update.progress(task, message)
  task.progress, task.progress_at = message, tx.now
end

function update.healthy(task, resource, number)
  if is_new(task, number) then
    evidence.healthy(task, resource)
  end
end

-- `more` has the milliseconds of a Retry-After or "", and "1" unless this is a replay.
function update.outage(task, resource, number, more)
  if is_new(task, number) then
    evidence.outage(task, resource, tonumber(more[1]), more[2] == "1")
  end
end

function update.used(task, amount, number, more)
  if is_new(task, number) then
    limits.correct(task, more[1], amount + 0)
  end
end

function update.spend(task, amount, number)
  if is_new(task, number) then
    spend(task, amount)
  end
  return { passed = task.passed_limit } -- A step that goes on spending must not be let finish.
end

-- `newest` is the end of an output that has `size` bytes so far.
function update.output(task, newest, size)
  if task.capture_output ~= "0" then
    outputs.append(task, newest, size)
  end
end

update.print = update.output

-- `entries` are the last `more[1]` of the `total` that the attempt has emitted.
function update.emit(task, entries, total, more)
  local count = more[1] + 0
  if total > task.emitted then
    streams.emit(task, entries, count, total - count - task.emitted)
    task.emitted = total
  end
end

function update.require_room(task)
  store_step.require_room(task)
end

-- `runs_again` is opaque: it tells the next attempt which calls have been made before.
function update.forget(task, runs_again, number, keys)
  if is_new(task, number) then
    forget_steps.by_key(task, keys)
    task.runs_again = runs_again ~= "" and runs_again or task.runs_again
  end
end

-- `effects` is opaque: what the runner needs so as not to repeat the attempt's sends and spends.
function update.effects(task, effects, number)
  if is_new(task, number) then
    strings.set("effects", task.id, effects)
    task.has_steps = "1"
  end
end

-- The reply has the `keys` of waits that can end, and `next_in_ms`, until the first deadline.
function update.due(task)
  local at = waits.due_at(task)
  return { keys = waits.due(task), next_in_ms = at and math.max(at - tx.now, 0) }
end

-- For the rest, `more` has a step's key, its fields as lines, and a list. The reply has the `room`
-- that is left for steps and, with `with_row`, the step's `row` as it now is.
local function of_step(write, with_row)
  return function(task, value, number, more)
    local key, lines = more[1], more[2]
    local reply = write(task, key, lines, { unpack(more, 3) }, value, number) or {}
    reply.row, reply.room = with_row and steps.row(task, key), steps.room(task)
    return reply
  end
end

-- A repeat must not store anew what a later write of its batch has forgotten.
update.step = of_step(function(task, key, lines, _, value, number)
  local step = is_new(task, number) and store_step.result(task, key, lines, value)
    or steps.load(task, key)
  return step and { number = step.number, after = step.after, ended_at = step.ended_at }
end)

update.cancel = of_step(function(task, key, lines, _, value, number)
  return is_new(task, number) and store_step.cancel(task, key, lines, value)
end)

update.amend = of_step(function(task, key, lines, _, _, number)
  return is_new(task, number) and store_step.amend(task, key, lines)
end)

update.spawn = of_step(function(task, key, lines, call, _, number)
  return is_new(task, number) and spawn(task, key, lines, call)
end, true)

update.sleep = of_step(wait.sleep, true)
update.receive = of_step(wait.receive, true)
update.ask = of_step(wait.ask, true)
update.wait_for = of_step(wait.tasks, true)

return update
