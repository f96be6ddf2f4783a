-- An attempt reaches a wait. The wait ends now if it can, or is listed by scheduling/waits.lua.
--
-- Each function takes the task, the step's key, the lines for a new step, and a list. Its reply may
-- have `timed_out`. The runner stores a timeout only if its handler goes on from it.
local dropped = require("storage.dropped")
local finish = require("transitions.finish")
local questions = require("scheduling.questions")
local sequence_line = require("scheduling.sequence_line")
local signals = require("storage.signals")
local steps = require("storage.steps")
local store_step = require("transitions.store_step")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")
local waited_by = require("storage.waited_by")
local waits = require("scheduling.waits")

local wait = {}

-- Load or create the wait's step. Nil if the wait has ended, or the task has no room for it.
local function open(task, key, lines)
  local step = store_step.open(task, key, lines)
  if not step or step.ended_at then
    return waits.remove(task, key)
  elseif not step.opened then
    step.ends_at = step.timeout_ms and tx.now + step.timeout_ms
    step.opened, step.timeout_ms = task.attempt, nil
    steps.save(task, step)
  end
  step.ends_at = tonumber(step.ends_at)
  return step
end

local function close(task, step, value)
  steps.close(task, step, value)
  waits.remove(task, step.key)
end

local function is_late(step, at)
  return step.ends_at ~= nil and at >= step.ends_at
end

-- List the wait as open, and return false. If its deadline has passed, return true instead.
local function go_on_waiting(task, step)
  if is_late(step, tx.now) then
    waits.remove(task, step.key)
    return true
  end
  waits.add(task, step)
  return false
end

function wait.sleep(task, key, lines)
  local step = open(task, key, lines)
  if step and go_on_waiting(task, step) then
    close(task, step, "")
  end
end

-- Only a signal that came in time counts, however late the task resumes.
function wait.receive(task, key, lines, signal_names)
  local step = open(task, key, lines)
  if not step then
    return
  end
  local signal = signals.oldest(task, signal_names)
  if signal and not is_late(step, signal.at - 1) then
    signals.take(task, signal)
    step.signal, step.ticket, step.sent_at = signal.name, signal.ticket, signal.at
    return close(task, step, signal.value)
  end
  for _, name in ipairs(signal_names) do
    waits.listen(task, key, name)
  end
  return { timed_out = go_on_waiting(task, step) }
end

function wait.ask(task, key, lines)
  local step = open(task, key, lines)
  if step and go_on_waiting(task, step) then
    return { timed_out = true }
  elseif step then
    questions.pose(task, step)
  end
end

local function itself_or_spawner(task, ids)
  local above = {}
  while task do
    above[task.id], task = true, tasks.spawner_of(task)
  end
  for _, id in ipairs(ids) do
    if above[id] then
      return id
    end
  end
end

local function behind_in_sequence(task, ids)
  for _, id in ipairs(task.sequence and ids or {}) do
    local other = tasks.find(id)
    if other and sequence_line.is_behind(other, task) then
      return id
    end
  end
end

-- For each id, the state in which its task has ended, "gone", or "" if it is now watched.
local function watch(task, step, ids)
  local endings = {}
  for i, id in ipairs(ids) do
    local other = tasks.find(id)
    if other then
      waited_by.add(other, task)
    end
    if other and other.abandoned then -- The reply then ends the attempt, as in wake_waiters.lua.
      finish.abandon(task)
    end
    if other and not tasks.FINISHED[other.state] then
      endings[i] = ""
      waits.watch(task, step, other)
    else
      endings[i] = other and other.state or dropped.has(id) and "completed" or "gone"
      waits.unwatch(task, step.key, id)
    end
  end
  tx.work_done = tx.work_done + #ids
  return endings
end

-- Wait for other tasks. A long list of `ids` comes in several calls, and `spare` is how many of the
-- whole list need not end. The runner ends the wait, except that a wait for one result ends here.
-- The reply may have `endings` (see `watch`), `deadlock` or `behind`.
function wait.tasks(task, key, lines, ids, spare)
  local deadlock, behind = itself_or_spawner(task, ids), behind_in_sequence(task, ids)
  local step = not (deadlock or behind) and open(task, key, lines)
  if not step then
    return { deadlock = deadlock, behind = behind }
  end
  waits.begin_watching(task, key, spare + 0)
  local endings = watch(task, step, ids)
  if step.kind == "result" and endings[1] == "completed" then
    return close(task, step, strings.get("result", ids[1]) or "")
  end
  local timed_out = go_on_waiting(task, step)
  waits.wake_if_enough_ended(task, key)
  return { endings = endings, timed_out = timed_out }
end

return wait
