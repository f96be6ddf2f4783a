-- A worker's round trip: report what started and ended, then claim the next batch.
--
-- A worker repeats a round until it has the reply. A repeat claims nothing new: it hands over what
-- the round claimed, so a lost reply strands no task.
--
-- ARGV: worker, round, free slots, busy slots, number of starts; then id and token of each start;
--   then id, token, outcome, value and "name value" lines of each ending (see lib/endings.lua)
-- Reply: {joined, milliseconds until another round is worthwhile or -1, verdicts, claims}
--   verdicts: for each ending handled, "<state> <reason>" or "stale"; the rest must be sent again
--   claims: {id, lane, payload, attempt, failures, timeout_ms, stall_timeout_ms, vouch_in_ms,
--     alone, has_background}
local attempts = require("attempts")
local backlog = require("backlog")
local blockers = require("blockers")
local claims = require("claims")
local endings = require("endings")
local gates = require("gates")
local ns = require("ns")
local settle = require("settle")
local states = require("states")
local tasks = require("tasks")
local text = require("text")
local workers = require("workers")

local worker_id, round, free, busy =
  ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local first_start, first_ending = 6, 6 + 2 * tonumber(ARGV[5])
local round_token = worker_id .. " " .. ARGV[2]

local function record_starts()
  for at = first_start, first_ending - 1, 2 do
    local task = tasks.claimed_by(ARGV[at], ARGV[at + 1])
    if task and task.state == "claimed" then
      states.set(task, "in_progress")
    end
  end
end

local function record_endings()
  local verdicts, limit = {}, ns.effort + ns.STEP
  for at = first_ending, #ARGV, 5 do
    if ns.effort >= limit then
      break
    end
    local id, token, outcome, value, lines = unpack(ARGV, at, at + 4)
    local task = tasks.claimed_by(id, token)
    if task then
      local report = { outcome = outcome, value = value }
      if lines ~= "" then
        text.fields(lines, report)
      end
      endings.close(task, report)
      -- Each ending gets two whole steps, so that all but a large fan-out is atomic with it.
      if backlog.any_recent() then
        settle.recent(ns.effort + 2 * ns.STEP)
      end
    else
      task = tasks.load(id)
    end
    local own = task and task.token == token
    verdicts[#verdicts + 1] = own and task.state .. " " .. (task.reason or "") or "stale"
  end
  return verdicts
end

local function replay(worker)
  local rows = {}
  for _, id in ipairs(text.words(worker.claimed)) do
    local task = tasks.claimed_by(id, round_token)
    if task and task.revoked then
      endings.close(task, { outcome = "interrupted", value = "" })
    elseif task then
      attempts.renew(task)
      rows[#rows + 1] = claims.describe(task)
    end
  end
  return rows
end

local function claim(worker)
  if round <= worker.round then
    return round == worker.round and replay(worker) or {}, true
  end
  local rows, more, ids = {}, false, {}
  if free > 0 then
    rows, more = claims.take(worker, round_token, free)
  end
  for i, row in ipairs(rows) do
    ids[i] = row[1]
  end
  worker.round, worker.claimed = round, table.concat(ids, " ")
  return rows, more
end

return ns.write(function()
  gates.open_due()
  record_starts()
  local verdicts = record_endings()
  local unsettled = backlog.any() and settle.stored()
  local worker = workers.load(worker_id)
  if not worker then
    return { 0, 0, verdicts, {} }
  end
  local rows, more = claim(worker)
  worker.busy = busy + #rows
  local next_at = ns.now
  if not (more or unsettled) then
    next_at = math.min(gates.next_due(), free > #rows and blockers.next_due() or math.huge)
  end
  return { 1, next_at < math.huge and math.max(next_at - ns.now, 0) or -1, verdicts, rows }
end)
