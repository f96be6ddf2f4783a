-- Read whole tasks, as many of the ids as fit in a slice.
--
-- Arguments: "1" if they are for attempts that are to start; ids
-- Reply: for each id read, an empty list if there is no such task, or else whichever it has of:
--   record, payload, result, checkpoint, history, notes, heartbeat_at
--   build, of the latest attempt if that has no row of history
--   parents, the first of them; parent_count
--   waits, each with kind, subject, ends_at and a question's text
--   for an attempt: effects; steps, as a page; step_room; sequence_state
local attempt_builds = require("storage.attempt_builds")
local entry_point = require("entry_point")
local leases = require("storage.leases")
local sequences = require("storage.sequences")
local steps = require("storage.steps")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")
local waiting_on = require("scheduling.waiting_on")

-- Larger steps are not sent unasked, since the runner may have most of them cached.
local MAX_STEP_BYTES = 16 * 1024

local function waits_of(task)
  local rows = {}
  for i, row in ipairs(waiting_on(task)) do
    rows[i] = text.named(row)
  end
  return rows[1] and rows
end

local function record_of(task)
  local fields = {}
  for _, source in ipairs({ tasks.DEFAULTS, task }) do
    for name, value in pairs(source) do
      fields[name] = value
    end
  end
  return text.named(fields)
end

local function read(task)
  local id, has_rowless_attempt = task.id, task.state == "completed" or task.index == "running"
  return {
    build = has_rowless_attempt and attempt_builds.of(tokens.claim_of(task)),
    record = record_of(task),
    payload = strings.get("payload", id),
    result = strings.get("result", id),
    checkpoint = strings.get("checkpoint", id),
    history = task.has_history and tx.read("LRANGE", "history:" .. id, 0, -1),
    notes = task.has_notes and tx.read("LRANGE", "notes:" .. id, 0, -1),
    heartbeat_at = task.index == "running" and leases.last_heartbeat(id),
    parents = task.has_parents and tx.read("ZRANGE", "parents:" .. id, 0, tx.SLICE - 1),
    parent_count = task.has_parents and tx.read("ZCARD", "parents:" .. id),
    waits = waits_of(task),
  }
end

local function size(row)
  local bytes = #(row.payload or "") + #(row.result or "") + #(row.checkpoint or "")
  for _, list in ipairs({ row.history or {}, row.notes or {}, row.parents or {} }) do
    for _, value in ipairs(list) do
      bytes = bytes + #value + 200 -- Many short strings are work too.
    end
  end
  return bytes
end

-- Add the first page of the task's steps to its row. Returns about how many bytes that adds.
local function add_steps(row, task)
  local page, bytes = { rows = {}, next = 1 }, 0
  if task.step_bytes <= MAX_STEP_BYTES then
    page, bytes = steps.page(task, 1)
  end
  row.steps, row.step_room = text.named(page), steps.room(task)
  row.effects = strings.get("effects", task.id)
  return bytes + 200 * #page.rows
end

return entry_point.read(function(args)
  local rows, bytes, for_attempts = {}, 0, args[1] == "1"
  for at = 2, #args do
    local task = tasks.find(args[at])
    local row = task and read(task) or {}
    bytes = bytes + (for_attempts and task and task.has_steps and add_steps(row, task) or 0)
    if for_attempts and task and task.inherits then
      row.sequence_state = sequences.state(task.sequence)
      bytes = bytes + #(row.sequence_state or "")
    end
    rows[#rows + 1], bytes = text.named(row), bytes + size(row)
    if bytes >= tx.SLICE_BYTES then
      break
    end
  end
  return rows
end, "newer")
