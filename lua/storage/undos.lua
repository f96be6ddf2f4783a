-- The undos that a task owes if it fails for good or is cancelled.
--
-- `undos:<id>` has a row for each, by position from 1 to the task's `undo_count`, in the order in
-- which their steps were stored. A row has the lines `step`, `number` and `lane`, then the lines of
-- the undo's options, a blank line, and its payload. The runner makes that payload from the step's
-- result, so an undo needs nothing that trimming or a retry from a step removes.
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local rest = require("storage.rest")
local text = require("storage.text")
local tx = require("storage.transaction")

local undos = {}

local function replace_row(task, position, row, change)
  hashes.set("undos:" .. task.id, digits[position], row)
  task.undo_bytes = task.undo_count and (task.undo_bytes or 0) + change
  tx.count_bytes(math.abs(change))
end

-- `call` is the undo's lane, and then the lines of its options.
function undos.push(task, step, call, payload)
  local row = string.format("step %s\nnumber %d\nlane %s\n\n", step.key, step.number, call)
    .. payload
  task.undo_count, task.parts = (task.undo_count or 0) + 1, text.with_word(task.parts, "undos")
  replace_row(task, task.undo_count, row, #row)
  rest.await(task)
end

-- Remove the newest undo. Returns its `step`, `number`, `lane`, `options` and `payload`, or nil if
-- its row was lost.
function undos.pop(task)
  local position = task.undo_count
  local row = hashes.get("undos:" .. task.id, digits[position]) or ""
  task.undo_count = position > 1 and position - 1 or nil
  replace_row(task, position, nil, -#row)
  local step, number, lane, options, payload_at =
    string.match(row, "^step ([^\n]*)\nnumber (%d+)\nlane ([^\n]*)(.-)\n\n()")
  return step
    and {
      step = step,
      number = number + 0,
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
