-- The line of a sequence: the tasks that have joined it, in order. Only the first has the turn.
--
-- The others wait in the index `blocked`, where no claim sees them. So a claim costs the same
-- however long the lines are, and however many there are.
--
-- A task in the line has `joined`, its ticket there. The one that has the turn also has `turn`. An
-- unfinished task that has yet to join, as before its date, is in `sequence_coming:<key>`.
local backlog = require("scheduling.backlog")
local rest = require("storage.rest")
local sequences = require("storage.sequences")
local sorted_sets = require("storage.sorted_sets")
local steps = require("storage.steps")
local tasks = require("storage.tasks")
local turns = require("storage.turns")
local tx = require("storage.transaction")

local sequence_line = {}

local function has_missed_any(sequence, task)
  local first = sorted_sets.range(sequences.missed(sequence), sequence.saved_to + 1, 1)
  return first[1] and first[2] + 0 < task.joined + 0
end

function sequence_line.give_turn(sequence, task)
  turns.begin(sequence, task)
  task.version_seen, task.missed = task.attempt == 0 and sequence.version or task.version_seen, nil
  task.has_missed = has_missed_any(sequence, task) and "1" or nil
  task.inherits = (task.has_missed or sequence.state_bytes > 0) and "1" or nil
end

local function join(sequence, task)
  local line = sequences.line(sequence)
  local is_first = not sorted_sets.first(line)
  task.joined = tx.ticket()
  sorted_sets.add(line, task.id, task.joined)
  if is_first then
    sequence_line.give_turn(sequence, task)
  end
end

-- Take a task that has ended out of its sequence's line. This may be repeated. The caller must see
-- to it that transitions/pass_turn.lua runs.
function sequence_line.leave(sequence, task)
  local state = task.rejoins or task.state
  if task.is_coming then
    sorted_sets.remove(sequences.coming(sequence), task.id)
  elseif task.joined then
    sorted_sets.remove(sequences.line(sequence), task.id)
    sequences.mark_active(sequence)
    if task.joined + 0 > sequence.deleted_to then
      if not task.turn then
        turns.begin(sequence, task)
      end
      turns.finish(sequence, task, state)
      sorted_sets.add(sequences.missed(sequence), task.id, state ~= "completed" and task.joined)
    end
  end
  task.is_coming, task.joined, task.turn, task.rejoins, task.inherits = nil, nil, nil, nil, nil
end

-- An unfinished task with no open attempt is being placed. It joins the line if it `is_due`: its
-- date, its parents and its approval are met. Returns whether it must wait for a task ahead of it.
function sequence_line.holds_back(task, is_due)
  if task.rejoins then
    sequence_line.leave(sequences.open(task), task)
    backlog.add(sequences.PREFIX .. task.sequence)
  end
  if not task.joined and (is_due or not task.is_coming) then
    local sequence = sequences.open(task)
    rest.await(task)
    if task.turns then -- It has been retried, so it now speaks for itself.
      sorted_sets.remove(sequences.missed(sequence), task.id)
    end
    if task.is_coming or not is_due then
      sorted_sets.add(sequences.coming(sequence), task.id, not is_due and tx.ticket())
    end
    task.is_coming = not is_due and "1" or nil
    if is_due then
      join(sequence, task)
    end
  end
  return task.joined and not task.turn
end

-- Call this before a finished task is revived. If it is still in the line, as while its attempt is
-- stopping, it goes to the back when it is next placed.
function sequence_line.send_to_back(task)
  task.rejoins = task.joined and (task.rejoins or task.state)
end

local function version_of(key)
  local sequence = sequences.load(key)
  return sequence and sequence.version or 0
end

-- Were the task's stored steps made from a state that has been replaced since?
function sequence_line.has_stale_steps(task)
  return task.version_seen
    and task.version_seen + 0 ~= version_of(task.sequence)
    and task.has_steps
    and steps.any_from(task, 1)
end

-- The task's stored steps go with the present state: it has none, or a person has kept them.
function sequence_line.accept_state(task)
  task.version_seen = task.sequence and version_of(task.sequence)
end

-- Would `task` wait for ever for `other`, which cannot start until `task` has ended?
function sequence_line.is_behind(other, task)
  return task.sequence
    and other ~= task
    and other.sequence == task.sequence
    and not tasks.FINISHED[other.state]
end

-- The ids of the task that has the turn, and of the one just ahead of `task` if that is another.
function sequence_line.ahead_of(task)
  local line = sequences.line({ id = task.sequence })
  local before = string.format("(%d", task.joined)
  local first = sorted_sets.first(line)
  local previous = tx.read("ZREVRANGEBYSCORE", line, before, "-inf", "LIMIT", 0, 1)[1]
  return previous and { first, previous ~= first and previous or nil } or {}
end

return sequence_line
