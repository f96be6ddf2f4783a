-- Cancel a sequence's tasks, or delete it. A repeat of the request changes nothing, and answers as
-- before.
--
-- Arguments: "cancel" or "delete"; the sequence's key; lines with `request`, and perhaps `by`;
--   `seen_at`, the time at which a person last saw the sequence; and `stamp`, that of a token
-- Reply: result, which is "ok", "unchanged", "replaced" or "moved_on active"; unfinished, if
--   `propagate` has more to do for the request
local backlog = require("scheduling.backlog")
local entry_point = require("entry_point")
local events = require("storage.events")
local pass_turn = require("transitions.pass_turn")
local propagate = require("transitions.propagate")
local readiness = require("scheduling.readiness")
local sequences = require("storage.sequences")
local sorted_sets = require("storage.sorted_sets")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local text = require("storage.text")
local token_stamps = require("storage.token_stamps")
local tx = require("storage.transaction")

local CALL_MS, FORM_MS = 5 * 60 * 1000, 3600 * 1000
local EVENTS = { cancel = "sequence_cancelled", delete = "sequence_deleted" }

-- Only the task that has the turn can have finished and still be in the line.
local function has_any_to_cancel(sequence)
  local line = sorted_sets.range(sequences.line(sequence), nil, 2)
  local first = line[1] and tasks.load(line[1])
  return line[3]
    or first and not tasks.FINISHED[first.state]
    or sorted_sets.first(sequences.coming(sequence))
end

local function forget(sequence)
  sequences.forget_state(sequence)
  sequence.deleted_to = tx.ticket()
  sorted_sets.delete(sequences.turns(sequence))
  sorted_sets.delete(sequences.missed(sequence))
  sequences.announce(sequence.id)
end

local function apply(action, key, options)
  local sequence = sequences.load(key)
  if options.stamp and options.stamp ~= token_stamps.get(key) then
    return "replaced"
  elseif action == "cancel" and not (sequence and has_any_to_cancel(sequence)) then
    return "unchanged"
  elseif sequence and options.seen_at and sequence.active_at > tonumber(options.seen_at) then
    return "moved_on active"
  elseif action == "delete" then
    token_stamps.delete(key) -- Even an empty sequence may have tokens.
  end
  if not sequence then
    return "unchanged"
  end
  readiness.open_gates()
  if action == "delete" then
    forget(sequence)
  end
  events.emit(EVENTS[action], sequence.id, { by = options.by })
  pass_turn.cancel(sequence, options.by, true)
  return "ok"
end

return entry_point.write(function(args)
  local options = text.fields(args[3])
  local own_backlog = backlog.of_request(options.request)
  local result = strings.get_expiring("request", options.request)
  if not result then
    result = apply(args[1], args[2], options)
    strings.set_expiring("request", options.request, result, options.seen_at and FORM_MS or CALL_MS)
    propagate.recent(own_backlog, 1)
  end
  return text.named({ result = result, unfinished = not backlog.is_empty(own_backlog) })
end)
