-- A task's past: its attempts, and what people did to it.
--
-- A row is lines of "name value", a blank line, and a value that stays opaque. The first line tells
-- readers that the row is not in format 1, whose rows stay as they were written.
local digits = require("storage.digits")
local lists = require("storage.lists")
local text = require("storage.text")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")

local MAX_ATTEMPTS, MAX_NOTES = 200, 50

local history = {}

local function row(first_line, fields, value)
  return first_line .. "\n" .. text.lines(fields) .. "\n\n" .. value
end

-- A completed attempt needs no row: it is always the last, and the record itself describes it.
function history.add_attempt(task, outcome, detail, error_type)
  local claim = tokens.claim_of(task)
  local fields = {
    outcome = outcome,
    started_at = claim.at,
    ended_at = tx.now,
    worker = claim.worker,
    error_type = error_type,
  }
  local first_line = "attempt " .. digits[task.attempt]
  lists.append("history:" .. task.id, row(first_line, fields, detail), MAX_ATTEMPTS)
  task.has_history = "1"
end

function history.add_note(task, action, by, note)
  local fields = { at = tx.now, after_attempt = task.attempt, by = by }
  lists.append("notes:" .. task.id, row("action " .. action, fields, note or ""), MAX_NOTES)
  task.has_notes = "1"
end

return history
