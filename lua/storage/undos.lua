-- The undos that a task owes if it fails for good or is cancelled.
--
-- `undos:<id>` has a row for each, by position from 1 to the task's `undo_count`, in the order in
-- which their steps were stored. A row has the lines "step <key> <number> <rewind>" and
-- "lane <lane>", the lines of the undo's options, a blank line, and its payload. The runner makes
-- that from the step's result, so an undo needs nothing that trimming or a retry removes.
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local rest = require("storage.rest")
local steps = require("storage.steps")
local text = require("storage.text")
local tx = require("storage.transaction")

local undos = {}

local function replace_row(task, position, row, change)
  hashes.set("undos:" .. task.id, digits[position], row)
  task.undo_bytes = task.undo_count and (task.undo_bytes or 0) + change
  tx.count_bytes(math.abs(change))
end

-- The step runs anew only if the steps inside it and around it are forgotten too. Returns the
-- lowest number among them all.
local function rewind_for(task, step, ending)
  local lowest = math.min(step.number + 0, tonumber(ending.oldest_inside) or math.huge)
  for _, key in ipairs(text.words(ending.within)) do
    lowest = math.min(lowest, steps.number_of(task, key) or math.huge)
  end
  return lowest
end

-- `call` is the undo's lane, and then the lines of its options. `ending` is that of the step's try.
function undos.push(task, step, call, payload, ending)
  local place = string.format("%s %d %d", step.key, step.number, rewind_for(task, step, ending))
  local row = "step " .. place .. "\nlane " .. call .. "\n\n" .. payload
  task.undo_count, task.parts = (task.undo_count or 0) + 1, text.with_word(task.parts, "undos")
  replace_row(task, task.undo_count, row, #row)
  rest.await(task)
end

-- Remove the newest undo. Returns the parts of its row, or nil if that was lost.
function undos.pop(task)
  local position = task.undo_count
  local row = hashes.get("undos:" .. task.id, digits[position]) or ""
  task.undo_count = position > 1 and position - 1 or nil
  replace_row(task, position, nil, -#row)
  local step, number, rewind, lane, options, payload_at =
    string.match(row, "^step (%S+) (%d+) (%d+)\nlane ([^\n]*)(.-)\n\n()")
  return step
    and {
      step = step,
      number = number + 0,
      rewind = rewind + 0,
      lane = lane,
      options = options,
      payload = string.sub(row, payload_at),
    }
end

function undos.discard(task)
  hashes.delete("undos:" .. task.id)
  task.undo_count, task.undo_bytes = nil, nil
end

return undos
