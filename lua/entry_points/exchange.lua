-- A worker's round: report what started and ended, then claim the next batch.
--
-- A worker repeats a round until it has the reply. A repeat claims nothing new, but returns the
-- same claims again, so a lost reply strands no task.
--
-- Arguments: worker, round, free slots, busy slots, number of starts; then id and token of each
--   start; then id, token, value and report of each ending (see transitions/end_attempt.lua). A
--   report is lines of "name value", or none for a plain completion.
-- Reply:
--   states       for each ending handled, "<state> <reason>" or "stale"; the rest must be resent
--   claims       see transitions/claim.lua; missing if the worker must join again
--   token        of those claims
--   next_in_ms   when something next falls due, if anything does
--   expected     if this worker is to come back then, rather than wait for a hint
--   rounds_lost  if Redis does not have the worker's previous round, but an earlier one
--   held         the handlers whose tasks the worker has passed over, because its build is held
--   outdated     the format, if it is newer than this code
local alarm = require("scheduling.alarm")
local backlog = require("scheduling.backlog")
local claim = require("transitions.claim")
local digits = require("storage.digits")
local dropped = require("storage.dropped")
local end_attempt = require("transitions.end_attempt")
local entry_point = require("entry_point")
local expire = require("transitions.expire")
local expiries = require("scheduling.expiries")
local format = require("storage.format")
local idle = require("scheduling.idle")
local names = require("storage.names")
local numbers = require("storage.numbers")
local propagate = require("transitions.propagate")
local readiness = require("scheduling.readiness")
local tasks = require("storage.tasks")
local text = require("storage.text")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")
local unparking = require("scheduling.unparking")
local workers = require("storage.workers")

local FIRST_START = 6
local COMPLETED = { outcome = "completed" }

local function append(reply, name, value)
  if value then
    reply[#reply + 1], reply[#reply + 2] = name, value
  end
end

local function record_starts(args, first_ending)
  for at = FIRST_START, first_ending - 1, 2 do
    local task = tasks.load_if_claimed_by(args[at], args[at + 1])
    if task then
      claim.mark_started(task)
    end
  end
end

-- A dropped task has no token to compare. Only a repeated round can have completed it already.
local function was_dropped_by_this_round(id, report, args)
  if report.outcome == "completed" and dropped.has(id) then
    local worker = workers.for_round(args[1])
    return not worker or args[2] + 0 <= worker.round
  end
end

local function state_of(id, token, report, args)
  local task = tasks.load(id)
  if not task and was_dropped_by_this_round(id, report, args) then
    return "completed "
  end
  return task and task.token == token and task.state .. " " .. (task.reason or "") or "stale"
end

local function record_endings(args, first_ending)
  local states, limit = {}, tx.work_done + tx.SLICE
  for at = first_ending, #args, 4 do
    local id, token, lines = args[at], args[at + 1], args[at + 3]
    local task, report = tasks.peek(id), lines == "" and COMPLETED or text.fields(lines)
    local completed = tasks.is_claimed_by(task, token)
      and end_attempt(id, task, args[at + 2], report)
    states[#states + 1] = completed and "completed " or state_of(id, token, report, args)
    if backlog.any_recent() then
      -- Each ending gets two whole slices, so that only a large fan-out is left for later calls.
      propagate.recent(backlog.FLEET, 2)
      if tx.work_done >= limit then
        break
      end
    end
  end
  return states
end

-- When a gate, a timer, an expiry or a backlog next needs a round.
local function next_due()
  return backlog.any() and tx.now
    or math.min(readiness.next_gate(), timers.next_at(), expiries.next_at())
end

local function do_what_is_due(free_group)
  readiness.open_gates()
  expire()
  propagate.next_backlog()
  unparking.review_due(free_group)
end

-- `claimed` is the round's token, a line break, and the ids.
local function repeat_claims(claimed)
  local claims, token, ids = {}, string.match(claimed, "^(.*)\n(.*)$")
  for _, id in ipairs(text.words(ids)) do
    local task = tasks.load_if_claimed_by(id, token)
    if task and task.revoked then
      end_attempt(id, task, "", { outcome = "interrupted" })
    elseif task then
      claim.renew(id, task)
      claim.describe(claims, id, task, names.lanes[task.lane], digits[task.attempt])
    end
  end
  return claims, token
end

local function ids_in(claims)
  local ids = {}
  for at = 1, #claims, claim.DESCRIPTION_WIDTH do
    ids[#ids + 1] = claims[at]
  end
  return table.concat(ids, " ")
end

-- Returns the claims, their token, whether the worker should come back at once for more, and when
-- it should look for held tasks again, if it should.
local function claim_for(worker, round, free, busy)
  local rounds_since = round - worker.round
  if rounds_since <= 0 then
    local claims, token = repeat_claims(rounds_since == 0 and worker.claims or "")
    return claims, token, true
  elseif rounds_since > 1 then
    worker.has_lost_rounds = worker.round ~= 0 -- It is 0 after the worker has joined again.
  end
  local claims, token, more, last_queue, trials_at =
    claim.batch(worker, round, math.min(free, tx.SLICE))
  local count = #claims / claim.DESCRIPTION_WIDTH
  local is_idle = free > count and not more
  if is_idle then
    idle.enter(worker.group.id, worker.id)
  elseif worker.is_idle then
    idle.leave(worker.group.id, worker.id, free == 0)
  end
  local claimed = token and token .. "\n" .. ids_in(claims) or ""
  workers.record_round(worker.id, round, busy + count, last_queue, is_idle, claimed)
  return claims, token, free > count and more, free > count and trials_at
end

return entry_point.write(function(args)
  local id, round, free, busy = args[1], args[2], numbers[args[3]], numbers[args[4]]
  local first_ending = FIRST_START + 2 * numbers[args[5]]
  record_starts(args, first_ending)
  local states = record_endings(args, first_ending)
  local outdated = format.newer()
  local was_due, worker = not outdated and alarm.time() <= tx.now, workers.for_round(id)
  if was_due then
    do_what_is_due(free > 0 and worker and worker.group)
  end
  if not worker then
    return text.named({ states = states, outdated = outdated })
  end
  local claims, token, more, trials_at = claim_for(worker, round, outdated and 0 or free, busy)
  local next_at, expected = math.huge, false
  if not outdated then
    -- The alarm may be early, as after a cancel. Find the true time if the worker may sleep.
    next_at = (was_due or not claims[1] or backlog.any_recent()) and next_due() or alarm.time()
    expected = alarm.offer_to(id, next_at)
  end
  -- Trials set no alarm, since the worker that wakes for an alarm may be unable to run them.
  if trials_at and (trials_at < next_at or not expected) then
    next_at, expected = trials_at, true
  end
  local next_in_ms = more and 0 or next_at < math.huge and math.max(next_at - tx.now, 0)
  local reply = { "states", states, "claims", claims, "token", token or false }
  append(reply, "next_in_ms", next_in_ms)
  append(reply, "expected", next_in_ms and (more or expected))
  append(reply, "outdated", outdated)
  if worker.held then
    append(reply, "held", worker.held)
  end
  append(reply, "rounds_lost", not outdated and worker.has_lost_rounds)
  return reply
end, "newer closed")
