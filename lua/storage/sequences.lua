-- Records of sequences, and their other keys. docs/contributing/storage.md lists the keys and
-- the fields.
--
-- A sequence has a record while it has a state or any stored task, and no longer.
local hints = require("storage.hints")
local records = require("storage.records")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local strings = require("storage.strings")
local tx = require("storage.transaction")

local NUMBERS = { "active_at", "saved_at", "cancel_from", "cancel_to", "cancel_coming_to" }
local COUNTS = { "version", "state_bytes", "saved_to", "deleted_to", "last_turn" }

local sequences = records.of_kind("sequence", {}, NUMBERS, COUNTS)

sequences.ALL, sequences.WITH_TASKS = "sequences", "sequences_with_tasks"
-- A sequence's name in a backlog, and in a hint. No task's id has a space.
sequences.PREFIX = "sequence "

function sequences.key_in(name)
  return string.match(name, "^sequence (.*)$")
end

local function key_of(part)
  return function(sequence)
    return "sequence_" .. part .. ":" .. sequence.id
  end
end

sequences.line, sequences.coming = key_of("line"), key_of("coming")
sequences.turns, sequences.missed = key_of("turns"), key_of("missed")

-- Tell the clients that follow the sequence's stream to look again.
function sequences.announce(key)
  hints.add("results", "stream " .. sequences.PREFIX .. key)
end

function sequences.mark_active(sequence)
  sequence.active_at = tx.now
  sorted_sets.add(sequences.ALL, sequence.id, tx.now)
end

local function set_tenant(sequence, tenant)
  if sequence.tenant ~= tenant then
    if sequence.tenant then
      sets.remove("tenant_sequences:" .. sequence.tenant, sequence.id)
    end
    if tenant then
      sets.add("tenant_sequences:" .. tenant, sequence.id)
    end
    sequence.tenant = tenant
  end
end

-- The record of a task's sequence, which is made if there is none.
function sequences.open(task)
  local sequence = sequences.load(task.sequence) or sequences.new(task.sequence)
  set_tenant(sequence, sequence.tenant or task.tenant)
  sequences.mark_active(sequence)
  sets.add(sequences.WITH_TASKS, sequence.id)
  return sequence
end

function sequences.state(key)
  return strings.get("sequence_state", key)
end

-- Every change of a state comes here. `value` is opaque, and "" is no state.
function sequences.set_state(sequence, value)
  if value == "" then
    strings.delete("sequence_state:" .. sequence.id)
  else
    strings.set("sequence_state", sequence.id, value)
  end
  sequence.state_bytes = value ~= "" and #value or nil
  sequence.version = value ~= "" and tx.ticket() or nil
  tx.count_bytes(#value)
end

-- The task completes, and has saved a state. That is the last `length` bytes of its report's
-- `value`. Returns the rest, which is its result.
function sequences.save(task, value, length)
  local sequence = sequences.open(task)
  sequences.set_state(sequence, string.sub(value, #value - length + 1))
  sequence.saved_by, sequence.saved_at, sequence.saved_to = task.id, tx.now, task.joined
  set_tenant(sequence, task.tenant or sequence.tenant)
  return string.sub(value, 1, #value - length)
end

function sequences.forget_state(sequence)
  sequences.set_state(sequence, "")
  sequence.saved_by, sequence.saved_at = nil, nil
end

function sequences.has_unfinished(sequence)
  return (
    sorted_sets.first(sequences.line(sequence)) or sorted_sets.first(sequences.coming(sequence))
  ) ~= nil
end

-- Call this after removing a state or a task.
function sequences.remove_if_empty(sequence)
  if sorted_sets.first(sequences.turns(sequence)) or sequences.has_unfinished(sequence) then
    return
  end
  sets.remove(sequences.WITH_TASKS, sequence.id)
  sorted_sets.delete(sequences.missed(sequence))
  if sequence.state_bytes == 0 then
    set_tenant(sequence, nil)
    sorted_sets.remove(sequences.ALL, sequence.id)
    sequences.delete(sequence.id)
  end
end

return sequences
