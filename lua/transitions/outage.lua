-- An attempt has met a resource that is down. The breaker counts that, and the task is deferred.
--
-- The exception is a task that causes the error itself. If the resource has worked for others since
-- the task last blamed it, and the task has made no progress since, the attempt counts as a
-- failure.
--
-- If the error came from a step with needs, the breakers counted it when the step ended. Its report
-- then has `counted`, and the `step_needs` that stand in for the task's.
local breakers = require("scheduling.breakers")
local defer = require("transitions.defer")
local fail_count_and_requeue = require("transitions.fail_count_and_requeue")
local names = require("storage.names")
local narrower = require("scheduling.narrower")
local requeue = require("transitions.requeue")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")
local verdicts = require("scheduling.verdicts")

-- A task that has ever made progress is blamed only after this many outages in a row. A long agent
-- makes so many calls that it will meet a few in a row by chance.
local EXCUSED_OUTAGES = 5

-- The resources to blame, and the narrow ones among them that may explain the error. The error is
-- `inferred` unless the handler named the resource, or a probe function has confirmed it.
local function suspects(needs, report)
  local blamed = text.words(report.resources)
  local narrow_names = report.inferred and narrower.among(needs) or {}
  for _, name in ipairs(narrow_names) do
    blamed[#blamed + 1] = not text.has_word(report.resources, name) and name or nil
  end
  return blamed, narrow_names
end

local function is_the_problem(task, report, blamed)
  local has_ever_progressed = task.has_progressed or task.step_count > 0
  if report.confirmed or has_ever_progressed and task.outages < EXCUSED_OUTAGES then
    return false
  end
  for _, name in ipairs(blamed) do
    if not verdicts.resource_recovered(name, task) then
      return false
    end
  end
  return #blamed > 0
end

local function tell_breakers(task, report, blamed, narrow_names)
  verdicts.shared_first(blamed, narrow_names, function(name, explaining)
    verdicts.outage(name, task, explaining, tonumber(report.retry_after_ms))
  end)
end

-- Has the task's Retry-After opened the breaker for its whole length?
local function is_open_for(name, task, retry_after_ms)
  local breaker = breakers.load(name)
  return breaker
    and breaker.cause
    and breaker.opened_by == task.id
    and breaker.opened_ticket > tokens.claim_of(task).ticket
    and breaker.held_until - breaker.opened_at == retry_after_ms
end

local function open_for_ms(blamed)
  local latest = tx.now
  for _, name in ipairs(blamed) do
    latest = math.max(latest, select(3, breakers.state(name)) or 0)
  end
  return latest - tx.now
end

local outage = {}

-- A try of a step with these needs has met an outage, which the handler may yet catch.
function outage.of_step(task, needs, report)
  local blamed, narrow_names = suspects(needs, report)
  if not is_the_problem(task, report, blamed) then
    tell_breakers(task, report, blamed, narrow_names)
  end
end

-- Returns "error" if the attempt is to be recorded as a failure instead.
function outage.of_attempt(task, report)
  local needs = report.counted and text.words(report.step_needs) or names.lanes[task.lane].needs
  local blamed, narrow_names = suspects(needs, report)
  local has_new_steps, closed = task.new_steps > 0, true
  if has_new_steps then
    tasks.forget_outages(task)
  end
  local own_fault = is_the_problem(task, report, blamed)
  for _, name in ipairs(blamed) do
    if not text.has_word(report.step_needs, name) then -- Else only the step waits for it.
      requeue.add_need(task, name)
    end
  end
  task.blamed = table.concat(blamed, " ")
  task.outage_claim_ticket, task.outage_ticket = tokens.claim_of(task).ticket, tx.ticket()
  if own_fault then
    fail_count_and_requeue(task, report)
    return "error"
  end
  if not report.counted then
    tell_breakers(task, report, blamed, narrow_names)
  end
  local own_wait_ms = tonumber(report.retry_after_ms) or 0
  for _, name in ipairs(blamed) do
    if own_wait_ms > 0 and is_open_for(name, task, own_wait_ms) then
      own_wait_ms = 0 -- The breaker blocks the task for long enough, and a reset can free it.
    end
    closed = closed and breakers.state(name, names.lanes[task.lane].handler) == "closed"
  end
  if report.is_inner then -- A step inside another would hold a worker's slot while it waited.
    own_wait_ms = math.max(own_wait_ms, open_for_ms(blamed))
  end
  task.outages = task.outages + 1
  local backoff_ms = closed and requeue.backoff_ms(task, task.outages, report.jitter) or 0
  defer.by(task, math.max(backoff_ms, own_wait_ms), has_new_steps)
end

return outage
