-- The end of an attempt. The bounds on failures and deferrals are enforced here.
local accounts = require("accounts")
local backlog = require("backlog")
local breakers = require("breakers")
local calls = require("calls")
local counters = require("counters")
local indexes = require("indexes")
local lanes = require("lanes")
local limits = require("limits")
local ns = require("ns")
local states = require("states")
local tasks = require("tasks")
local text = require("text")

local MAX_HISTORY = 200
local MAX_NEEDS = 32

local endings = {}

-- A completed attempt is always the last, and the record itself describes it.
local function record(task, outcome, detail)
  local key = ns.key("history", task.id)
  local head = {
    text.int(task.attempt),
    outcome,
    text.int(task.claimed_at),
    text.int(ns.now),
    tasks.worker(task),
  }
  if redis.call("RPUSH", key, table.concat(head, " ") .. " " .. detail) > MAX_HISTORY then
    redis.call("LPOP", key)
  end
  redis.call("UNLINK", ns.key("staged", task.id))
  task.has_history = "1"
end

local function backoff(task, count, report)
  local doubled = task.backoff_ms * 2 ^ math.min(count - 1, 40)
  local jitter = 1 + (tonumber(report.jitter) or 0) / 4
  return math.floor(math.min(doubled * jitter, task.max_backoff_ms))
end

local function requeue(task, delay_ms)
  task.due_at = delay_ms > 0 and ns.now + delay_ms or nil
  states.place(task)
end

local function fail(task, report)
  task.failures = task.failures + 1
  if report.fatal then
    states.finish(task, "failed", "fatal")
  elseif task.failures >= task.max_failures then
    states.finish(task, "failed", "failures_exhausted")
  else
    requeue(task, backoff(task, task.failures, report))
  end
end

local function defer(task, delay_ms)
  task.deferrals = task.deferrals + 1
  if task.deferrals > task.max_deferrals then
    states.finish(task, "failed", "deferrals_exhausted")
  else
    requeue(task, delay_ms)
  end
end

-- What each reported outcome does. Each may return the outcome to record in its place.
local outcomes = { crashed = fail, stalled = fail, orphaned = fail }

function outcomes.completed(task, report, lane)
  local followups = report.followups and tonumber(report.followups)
  for i = 1, #lane.needs do
    breakers.success(lane.needs[i], task)
  end
  if followups then
    local capped_by = accounts.lacks_room(task, followups)
    if capped_by then
      task.failures = task.failures + 1
      states.finish(task, "failed", "followups_exhausted", capped_by)
      return "error", "followups_exhausted"
    elseif redis.call("LLEN", ns.key("staged", task.id)) ~= followups * calls.WIDTH then
      defer(task, 0) -- A failover lost some, and it is all of them or none.
      return "interrupted", ""
    end
    accounts.add_followups(task, followups)
    task.spawning = "1"
  end
  if report.value ~= "" then
    redis.call("SET", ns.key("result", task.id), report.value)
  end
  states.finish(task, "completed")
  if task.spawning or task.holding then
    backlog.add(task.id)
  end
end

function outcomes.error(task, report, lane)
  if report.kind and not report.fatal then
    for _, need in ipairs(lane.needs) do
      breakers.failure(need, task, report.kind)
    end
  end
  fail(task, report)
end

outcomes.timeout = outcomes.error

function outcomes.outage(task, report)
  local blamed = text.words(report.resources)
  local own_fault, closed = #blamed > 0, true
  for _, name in ipairs(blamed) do
    own_fault = own_fault and breakers.exonerated(name, task)
    local lane = lanes.parse(task.lane)
    if #lane.needs < MAX_NEEDS then
      task.lane = lanes.with_need(lane, name)
    end
  end
  task.blamed = report.resources
  task.outage_claim_ticket, task.outage_ticket = task.claim_ticket, ns.ticket()
  if own_fault then
    fail(task, report)
    return "error"
  end
  for _, name in ipairs(blamed) do
    breakers.outage(name, task, tonumber(report.retry_after_ms))
    closed = closed and breakers.state(name) == "closed"
  end
  task.outages = task.outages + 1
  defer(task, closed and backoff(task, task.outages, report) or 0)
end

function outcomes.deferred(task, report)
  task.approval = report.approval
  defer(task, tonumber(report.delay_ms) or 0)
end

function outcomes.interrupted(task, report)
  task.alone = task.alone or report.alone
  defer(task, 0)
end

-- End the open attempt. `report` has the `outcome`, an opaque `value` (the result, or what went
-- wrong), and the fields which that outcome reads.
function endings.close(task, report)
  local lane, outcome, detail = lanes.parse(task.lane), report.outcome, report.value
  redis.call("DEL", ns.key("heartbeat", task.id))
  indexes.leave(task)
  if task.revoked then
    outcome, detail = task.revoked, task.revoked == "error" and "budget_exceeded" or ""
    task.revoked = nil
    states.place(task)
  else
    task.error_kind = outcome ~= "completed" and (report.kind or outcome) or nil
    if task.blamed and outcome ~= "outage" then
      tasks.forget_outages(task)
    end
    local instead, why = (outcomes[outcome] or outcomes.interrupted)(task, report, lane)
    outcome, detail = instead or outcome, why or detail
  end
  for i = 1, #lane.needs do
    limits.release(lane.needs[i], task.id)
    breakers.release(lane.needs[i], task.id)
  end
  if outcome ~= "completed" then
    record(task, outcome, detail)
  end
  counters.queue(lane.queue, "attempts " .. outcome)
  counters.observe(lane.queue, "run", ns.now - task.claimed_at)
end

return endings
