-- Moves a sequence on: carries out its cancels, and gives the turn to the first task in its line.
local backlog = require("scheduling.backlog")
local finish = require("transitions.finish")
local history = require("storage.history")
local readiness = require("scheduling.readiness")
local rest = require("storage.rest")
local sequence_line = require("scheduling.sequence_line")
local sequences = require("storage.sequences")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local pass_turn = {}

-- The task that an entry of the line, or of `coming`, stands for. If the task is at rest, or its
-- record was lost, this removes the entry instead.
local function still_there(sequence, key, id, ticket)
  local task = tasks.load(id)
  local is_listed = task
    and task.sequence == sequence.id
    and (task.is_coming and key == sequences.coming(sequence) or tonumber(task.joined) == ticket)
  if not is_listed then
    sorted_sets.remove(key, id)
  elseif rest.is_reached(task) then
    sequence_line.leave(sequence, task)
  else
    return task
  end
end

-- Cancel the tasks in `key` with tickets up to `last`, until the work done reaches `limit`. Returns
-- whether all are cancelled.
local function cancel_up_to(sequence, key, last, limit)
  local count = tx.room(limit)
  local entries = sorted_sets.range(key, sequence.cancel_from, count)
  for i = 1, #entries, 2 do
    local id, ticket = entries[i], entries[i + 1] + 0
    if ticket > last then
      count = math.huge
      break
    end
    local task = still_there(sequence, key, id, ticket)
    if task and not tasks.FINISHED[task.state] then
      history.add_note(task, "cancel", sequence.cancel_by)
      finish.cancel(task)
      still_there(sequence, key, id, ticket)
    end
    sequence.cancel_from, tx.work_done = ticket + 1, tx.work_done + 1
  end
  sequence.cancel_from = #entries == 2 * count and sequence.cancel_from or nil
  return not sequence.cancel_from
end

local function carry_out_cancels(sequence, limit)
  if sequence.cancel_coming_to then
    if not cancel_up_to(sequence, sequences.coming(sequence), sequence.cancel_coming_to, limit) then
      return false
    end
    -- A task may have joined the line meanwhile, so the line's cancel is measured from now.
    sequence.cancel_coming_to, sequence.cancel_to = nil, tx.ticket()
  end
  if sequence.cancel_to then
    if not cancel_up_to(sequence, sequences.line(sequence), sequence.cancel_to, limit) then
      return false
    end
    sequence.cancel_to, sequence.cancel_by = nil, nil
  end
  return true
end

local function offer_turn(sequence, limit)
  local line = sequences.line(sequence)
  repeat
    local id, ticket = sorted_sets.first(line)
    local task = id and still_there(sequence, line, id, ticket)
    if task and not task.turn then
      sequence_line.give_turn(sequence, task)
      if not tasks.FINISHED[task.state] then
        readiness.update(task)
      end
    end
    if task or not id then
      return true
    end
    tx.work_done = tx.work_done + 1
  until tx.work_done >= limit
  return false
end

-- Go on until the work done reaches `limit`. Returns whether nothing is left to do. No task gets
-- the turn while a cancel is under way, since the cancel may have yet to reach it.
function pass_turn.advance(sequence, limit)
  local is_done = carry_out_cancels(sequence, limit) and offer_turn(sequence, limit)
  if is_done then
    sequences.remove_if_empty(sequence)
  end
  return is_done
end

-- Do a slice now, and leave any more to the backlog.
function pass_turn.now(sequence)
  if not pass_turn.advance(sequence, tx.work_done + tx.SLICE) then
    backlog.add(sequences.PREFIX .. sequence.id)
  end
end

-- A task of a sequence has come to rest.
function pass_turn.after(task)
  local sequence = sequences.load(task.sequence)
  if sequence and (task.joined or task.is_coming) then
    sequence_line.leave(sequence, task)
    backlog.add(sequences.PREFIX .. sequence.id)
  end
end

-- Cancel every task that has joined so far. `with_coming` adds those that have yet to.
function pass_turn.cancel(sequence, by, with_coming)
  sequence.cancel_by = by
  if with_coming then
    sequence.cancel_coming_to, sequence.cancel_from = tx.ticket(), nil
  else
    sequence.cancel_to = tx.ticket()
  end
  pass_turn.now(sequence)
end

return pass_turn
