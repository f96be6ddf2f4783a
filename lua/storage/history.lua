-- A task's history: `history:<id>` lists its attempts, and `notes:<id>` what people did to it.
--
-- A row is lines of "name value", a blank line, and an opaque value. Rows that format 1 wrote are
-- never converted, so readers tell the two kinds apart by the first line.
local attempt_builds = require("storage.attempt_builds")
local digits = require("storage.digits")
local lists = require("storage.lists")
local text = require("storage.text")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")

local MAX_ATTEMPTS, MAX_NOTES = 200, 50

local FAILURES = { error = true, timeout = true, stalled = true, crashed = true, orphaned = true }

local history = {}

local function row(first_line, fields, value)
  return first_line .. "\n" .. text.lines(fields) .. "\n\n" .. value
end

local function is_failure(stored)
  local lines = string.match(stored, "^(attempt .-)\n\n")
  return FAILURES[lines and text.fields(lines).outcome or string.match(stored, "^%d+ (%a+)")]
end

-- Remove the oldest attempt that did not fail from a full history. If all failed, the append drops
-- the oldest. `oldest_failures` counts the failures at the start, so that none is read twice.
local function make_room(task, key)
  for position = task.oldest_failures or 0, MAX_ATTEMPTS - 1 do
    local stored = tx.read("LINDEX", key, position)
    if not is_failure(stored) then
      task.oldest_failures = position > 0 and position or nil
      return lists.remove(key, stored)
    end
  end
  task.oldest_failures = MAX_ATTEMPTS - 1
end

-- A completed attempt needs no row: it is always the last, and the record itself describes it.
function history.add_attempt(task, outcome, detail, error_type)
  local claim = tokens.claim_of(task)
  local fields = {
    outcome = outcome,
    started_at = claim.at,
    ended_at = tx.now,
    worker = claim.worker,
    build = attempt_builds.of(claim),
    error_type = error_type,
  }
  local key, first_line = "history:" .. task.id, "attempt " .. digits[task.attempt]
  if task.attempt > MAX_ATTEMPTS and tx.read("LLEN", key) >= MAX_ATTEMPTS then
    make_room(task, key)
  end
  lists.append(key, row(first_line, fields, detail), MAX_ATTEMPTS)
  task.has_history = "1"
end

function history.add_note(task, action, by, note, choice)
  local fields = { at = tx.now, after_attempt = task.attempt, by = by, choice = choice }
  lists.append("notes:" .. task.id, row("action " .. action, fields, note or ""), MAX_NOTES)
  task.has_notes = "1"
end

-- The fields of the task's latest note: `action`, `at` and perhaps `by`. Empty if it has none.
function history.last_note(task)
  local stored = task.has_notes and tx.read("LINDEX", "notes:" .. task.id, -1)
  return text.fields(string.match(stored or "", "^(action .-)\n\n") or "")
end

return history
