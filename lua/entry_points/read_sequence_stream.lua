-- Read the next part of a sequence's stream: a turn, and a page of what its task streamed in it.
--
-- Arguments: the sequence's key; a turn's number; the cursor in that turn after which to begin
-- Reply:
--   last_turn   the number of the newest turn, or 0
--   turn        the row of that turn or, if it has gone, of the next one (see storage/turns.lua)
--   page        as storage/stream_pages.lua gives it, unless the turn's task has been erased
local entry_point = require("entry_point")
local sequences = require("storage.sequences")
local stream_pages = require("storage.stream_pages")
local stream_rows = require("storage.stream_rows")
local text = require("storage.text")
local turns = require("storage.turns")

return entry_point.read(function(args)
  local sequence, number, after = sequences.load(args[1]), tonumber(args[2]), tonumber(args[3])
  if not sequence then
    return { "last_turn", 0 }
  end
  local turn, row = turns.first_from(sequence, number)
  local task = turn and turns.task_of(turn)
  local reply = { last_turn = sequence.last_turn, turn = row }
  if task then
    local start = stream_rows.start_of(turn.after + 1) - 1
    after = turn.number + 0 == number and math.max(after, start) or start
    reply.page = text.named(stream_pages(task, after, tonumber(turn.last) or task.attempt))
  end
  return text.named(reply)
end)
