-- Housekeeping for sequences: `retention(sequences=)`, and an hourly check of their tasks.
local hashes = require("storage.hashes")
local pass_turn = require("transitions.pass_turn")
local sequences = require("storage.sequences")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local turns = require("storage.turns")
local tx = require("storage.transaction")

local CHECK_EVERY_MS = 3600 * 1000

local function expire_state(key)
  local sequence = sequences.load(key)
  if not sequence then
    return sorted_sets.remove(sequences.ALL, key)
  end
  sorted_sets.add(sequences.ALL, key, tx.now) -- If it stays, it is looked at again later.
  if not sequences.has_unfinished(sequence) then
    sequences.forget_state(sequence)
    sequence.saved_to = tx.ticket() -- What it missed belongs to the state that has gone.
    sequences.remove_if_empty(sequence)
  end
end

local function expire_states()
  local keep_ms = hashes.number("meta", "keep_sequences_ms")
  local due = keep_ms and sorted_sets.members_up_to(sequences.ALL, tx.now - keep_ms, tx.SLICE) or {}
  for _, key in ipairs(due) do
    expire_state(key)
  end
  return #due == tx.SLICE
end

-- Release 1.1 erases a task without removing its turns, and an eviction can take any record.
-- Returns whether the check is complete.
local function check(key, limit)
  local sequence = sequences.load(key)
  if not sequence then
    sets.remove(sequences.WITH_TASKS, key)
    return true
  end
  local coming = sorted_sets.first(sequences.coming(sequence))
  if coming and not tasks.exists(coming) then
    sorted_sets.remove(sequences.coming(sequence), coming)
  end
  local turn = turns.first_from(sequence, nil)
  while turn and not turns.task_of(turn) do
    if tx.work_done >= limit then
      return false
    end
    turns.remove(sequence, turn.number)
    if not tasks.exists(turn.task) then
      sorted_sets.remove(sequences.missed(sequence), turn.task)
    end
    turn, tx.work_done = turns.first_from(sequence, nil), tx.work_done + 1
  end
  pass_turn.now(sequence)
  return true
end

local function check_some()
  local cursor = hashes.get("meta", "sequences_cursor")
  local checked_at = hashes.number("meta", "sequences_checked_at") or 0
  if not cursor and math.abs(tx.now - checked_at) < CHECK_EVERY_MS then
    return false
  end
  local page = tx.read("SSCAN", sequences.WITH_TASKS, cursor or "0", "COUNT", tx.SLICE)
  local limit, is_complete = tx.work_done + tx.SLICE, true
  for _, key in ipairs(page[2]) do
    is_complete = check(key, limit) and is_complete
  end
  local next_cursor = not is_complete and (cursor or "0") or tonumber(page[1]) ~= 0 and page[1]
  hashes.set("meta", "sequences_cursor", next_cursor or nil)
  hashes.set("meta", "sequences_checked_at", tx.now)
  return next_cursor ~= false
end

-- Returns whether the next slice should follow at once.
return function()
  if not sorted_sets.first(sequences.ALL) then
    return false
  end
  local more = expire_states()
  return check_some() or more
end
