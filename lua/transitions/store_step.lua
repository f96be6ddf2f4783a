-- An attempt stores a step. A step that has already ended is not changed by a repeat.
local evidence = require("transitions.evidence")
local finish = require("transitions.finish")
local open_text = require("storage.open_text")
local signals = require("storage.signals")
local steps = require("storage.steps")
local text = require("storage.text")
local waits = require("scheduling.waits")

local store_step = {}

-- Returns whether another step fits. If not, the task fails.
function store_step.require_room(task)
  if steps.room(task) <= 0 and not task.revoked then
    finish.stop_at_limit(task, "steps_exhausted")
  end
  return steps.room(task) > 0
end

-- The step with this key, or a new one made of `lines`, or nil if that does not fit.
function store_step.open(task, key, lines)
  return steps.load(task, key)
    or store_step.require_room(task) and steps.new(task, key, text.fields(lines))
    or nil
end

-- Store the result of a step or a wait, and return the step.
function store_step.result(task, key, lines, value)
  local step = store_step.open(task, key, lines)
  -- A step may still finish after the handler has cancelled it.
  local was_cancelled = step and step.cancelled and step.failed
  if not step or step.ended_at and not was_cancelled then
    return step
  end
  local fields = text.fields(lines)
  step.failed = fields.failed
  step.changed_argument = fields.changed_argument
  step.undo, step.in_doubt = fields.undo, fields.failed and step.in_doubt
  step.cancelled = step.cancelled or fields.cancelled
  steps.close(task, step, value)
  if step.kind ~= "step" then
    waits.remove(task, key)
  elseif not step.failed then
    evidence.progress(task)
    open_text.keep(task)
  end
  return step
end

-- The handler has cancelled a call, and gone on without it. If the call has a result, that is kept.
-- But a signal that it received goes back, for another wait to receive.
function store_step.cancel(task, key, lines, value)
  local step = steps.load(task, key)
  if not (step and step.ended_at) then
    store_step.result(task, key, lines, value)
    return
  elseif step.signal then
    store_step.return_signal(task, step)
    step.signal, step.failed, step.value = nil, "1", value
  end
  step.cancelled = text.fields(lines).cancelled
  steps.amend(task, step)
end

function store_step.return_signal(task, step)
  local signal = { name = step.signal, value = step.value }
  signal.ticket, signal.at = step.ticket + 0, step.sent_at + 0
  signals.put_back(task, signal)
end

-- Set fields of a stored step. A field whose value is empty is removed.
function store_step.amend(task, key, lines)
  local step = steps.load(task, key)
  if step then
    for name, value in pairs(text.fields(lines)) do
      step[name] = value ~= "" and value or nil
    end
    steps.amend(task, step)
  end
end

return store_step
