-- A new task enters its sequence, and its option `if_busy` is applied.
local finish = require("transitions.finish")
local history = require("storage.history")
local pass_turn = require("transitions.pass_turn")
local readiness = require("scheduling.readiness")
local sequences = require("storage.sequences")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")

local enter_sequence = {}

-- The sequence's record, if it has a line. The first task there may have ended unnoticed, as by a
-- cancel from release 1.1, so the sequence is moved on first.
local function if_busy(key)
  local sequence = sequences.load(key)
  if sequence and not (sequence.cancel_to or sequence.cancel_coming_to) then
    pass_turn.now(sequence)
  end
  return sequence and sorted_sets.first(sequences.line(sequence)) and sequence
end

-- `options` are a call's, as a table.
function enter_sequence.would_reject(options)
  return options.sequence and options.if_busy == "reject" and if_busy(options.sequence) and true
end

-- `task` is pending, and in no index. Returns true if the sequence rejects it. It is then
-- cancelled, because a follow-up or a subtask has no caller to tell. An enqueue is undone instead.
function enter_sequence.add(task)
  if tasks.FINISHED[task.state] then -- Its run has been cancelled.
    return false
  end
  local busy = if_busy(task.sequence)
  if busy and task.if_busy == "reject" then
    history.add_note(task, "cancel", nil, "its sequence was busy, and if_busy is reject")
    finish.cancel(task)
    return true
  elseif busy and task.if_busy == "interrupt" then
    pass_turn.cancel(busy, "task " .. task.id)
  end
  readiness.place(task)
  return false
end

return enter_sequence
