-- Read sequences.
--
-- Arguments: "1" to include each one's state and the ids of its tasks; keys
-- Reply: for each key, an empty list if there is no such sequence, or else whichever it has of:
--   tenant, active_at, saved_at, saved_by, state_bytes
--   first                the task at the head of its line
--   joined, coming       how many tasks are in its line, and how many have yet to join
--   state
--   line, coming_tasks   the first ids of each
local entry_point = require("entry_point")
local sequences = require("storage.sequences")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tx = require("storage.transaction")

local MAX_LISTED = 100

local function read(sequence, is_whole)
  local line, coming = sequences.line(sequence), sequences.coming(sequence)
  return {
    tenant = sequence.tenant,
    active_at = sequence.active_at,
    saved_at = sequence.saved_at,
    saved_by = sequence.saved_by,
    state_bytes = sequence.state_bytes,
    first = sorted_sets.first(line),
    joined = tx.read("ZCARD", line),
    coming = tx.read("ZCARD", coming),
    state = is_whole and sequences.state(sequence.id),
    line = is_whole and tx.read("ZRANGE", line, 0, MAX_LISTED),
    coming_tasks = is_whole and tx.read("ZRANGE", coming, 0, MAX_LISTED - 1),
  }
end

return entry_point.read(function(args)
  local rows = {}
  for at = 2, #args do
    local sequence = sequences.load(args[at])
    rows[at - 1] = sequence and text.named(read(sequence, args[1] == "1")) or {}
  end
  return rows
end)
