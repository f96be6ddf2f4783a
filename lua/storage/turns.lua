-- `sequence_turns:<key>` lists a sequence's turns, from which readers put its stream together.
--
-- A turn is one stay of a task at the head of the line. A task that is retried gets another, and
-- one that ends while it waits in line gets an empty one. Each row is lines, scored by `number`:
--
--   number, previous   its own number, and that of the turn before, so that a reader sees a gap
--   task, serial       the task. The serial tells it from a later task with the same id.
--   after              how many attempts the task had made before the turn
--   last, state, at    once the turn is over: its last attempt, how the task ended, and when
local digits = require("storage.digits")
local sequences = require("storage.sequences")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

local turns = {}

-- The first turn numbered `from` or more, and its row.
function turns.first_from(sequence, from)
  local row = sorted_sets.range(sequences.turns(sequence), from, 1)[1]
  return row and text.fields(row), row
end

local function find(sequence, number)
  local turn, row = turns.first_from(sequence, number + 0)
  if turn and turn.number + 0 == number + 0 then
    return turn, row
  end
end

-- Nil if the turn's task has been erased.
function turns.task_of(turn)
  local task = tasks.find(turn.task)
  return task and task.serial == turn.serial + 0 and task or nil
end

-- Has the task's sequence been deleted since its last turn? The task outlasts a deletion.
function turns.were_deleted(task)
  local last = task.turns and string.match(task.turns, "%d+$")
  return last and not find({ id = task.sequence }, last)
end

-- Numbers follow the clock, so a reader's cursor is still behind them after the sequence has been
-- deleted and begun again, or after Redis has lost data.
function turns.begin(sequence, task)
  local number = math.max(sequence.last_turn + 1, tx.now * 1000)
  local turn = { number = number, previous = sequence.last_turn, after = task.attempt }
  turn.task, turn.serial = task.id, task.serial
  sorted_sets.add(sequences.turns(sequence), text.lines(turn), number)
  sequence.last_turn, task.turn = number, digits[number]
  task.turns = text.with_word(task.turns, task.turn)
end

function turns.finish(sequence, task, state)
  local turn, row = find(sequence, task.turn)
  if turn then -- Otherwise the sequence has been deleted.
    turn.last, turn.state, turn.at = task.attempt, state, tx.now
    sorted_sets.remove(sequences.turns(sequence), row)
    sorted_sets.add(sequences.turns(sequence), text.lines(turn), task.turn)
    sequences.announce(sequence.id)
  end
end

function turns.remove(sequence, number)
  local turn, row = find(sequence, number)
  if turn then
    sorted_sets.remove(sequences.turns(sequence), row)
  end
end

-- The task is being erased.
function turns.remove_task(task)
  local sequence = sequences.load(task.sequence)
  if sequence then
    for _, number in ipairs(text.words(task.turns)) do
      turns.remove(sequence, number)
    end
    sorted_sets.remove(sequences.missed(sequence), task.id)
    sequences.remove_if_empty(sequence)
  end
end

return turns
