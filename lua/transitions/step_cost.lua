-- The rule for a step's `cost` (see step_tries.lua). A try reserves its cost in every budget that
-- applies before it starts, and is charged when it ends.
--
-- The terms have a fixed `cost`, or else the `cost_kind` of a step whose cost is a function.
--
-- Such a function cannot price a try that raises, so that try is charged nothing. But it may have
-- paid. So the task adds up estimates of those tries in `unpriced_cost`, until a result is priced
-- again, and fails if they come to a whole budget.
local adopt = require("transitions.adopt")
local amounts = require("storage.amounts")
local budgets = require("transitions.budgets")
local charge = require("transitions.charge")
local finish = require("transitions.finish")
local last_costs = require("storage.last_costs")
local reserved_costs = require("scheduling.reserved_costs")
local resource_budgets = require("scheduling.resource_budgets")
local rest = require("storage.rest")
local spend = require("transitions.spend")
local steps = require("storage.steps")
local text = require("storage.text")
local tries = require("storage.tries")
local tx = require("storage.transaction")

-- How often a waiting step asks again, while it cannot wait in line: if reservations block it, and
-- at least how often if a period has no room.
local RESERVED_POLL_MS, PERIOD_POLL_MS = 1000, 60000

local step_cost = {}

-- The budgets that apply to a step: each one's `kind`, `name`, `budget` and `spent`.
local function budgets_of(task, needs)
  local found = budgets.list(task)
  for _, name in ipairs(charge.resources(task, text.words(needs))) do
    for _, each in ipairs(resource_budgets.of(name)) do
      found[#found + 1], each.kind, each.name = each, "resource", name
    end
  end
  return found
end

-- What a cost function may give: what it last gave, or else a tenth of the lowest budget.
local function estimate(kind, list)
  local tenth
  for _, each in ipairs(list) do
    tenth = amounts.lower(tenth, amounts.tenth(each.budget))
  end
  return last_costs.get(kind) or tenth or "0"
end

local function within_unspent(amount, list)
  for _, each in ipairs(list) do
    amount = amounts.lower(amount, amounts.less(each.budget, each.spent))
  end
  return amount
end

local function fits(each, amount, reserved)
  return not amounts.above(amounts.sum(amounts.sum(each.spent, reserved), amount), each.budget)
end

local function is_inside_reservation(task, terms)
  for _, outer in ipairs(tries.around(task, terms.within)) do
    if outer.accounts then
      return true
    end
  end
  return false
end

-- Wait in a line. But release 1.1 would take a line of steps for tasks, and a program of its time
-- can get here. So while one of its workers lives, the step polls.
local function wait_for(each, line, poll_ms, ends_at)
  if adopt.any_earlier_workers() then
    line, ends_at = nil, math.min(ends_at or math.huge, tx.now + poll_ms)
  end
  return { waiting_for = "budget", subject = each.name, account = line, ends_at = ends_at }
end

-- Fail the task. `owner` is the task or the run whose budget has no room for `amount`.
local function refuse(task, owner, amount)
  if not task.revoked then -- A step may start inside one that finishes after a cancel.
    task.refused_cost = amount
    finish.stop_at_limit(task, "budget_exceeded", owner)
  end
  return { refused = "budget" }
end

local function has_too_many_unpriced(task, each)
  return task.unpriced_cost and not amounts.above(each.budget, task.unpriced_cost)
end

-- The step has no room in a budget, even if the reservations that it could wait for cost nothing.
local function lack_room(task, each, amount, committed)
  if each.kind ~= "resource" then
    return refuse(task, each.name, amounts.sum(amount, committed))
  end
  -- Each amount has a line of its own, so that a dear step does not hold up cheaper ones.
  local line = "period " .. each.name .. " " .. amount
  return wait_for(each, line, PERIOD_POLL_MS, resource_budgets.room_at(each, amount))
end

function step_cost.check(task, try, terms)
  if not (terms.cost or terms.cost_kind) then
    return nil
  end
  try.charged_to = tries.needs_around(task, terms.within, terms.needs)
  local list = budgets_of(task, try.charged_to)
  -- A step inside one that holds a reservation must not wait for reservations, or two such steps
  -- could wait for each other. It counts the fixed ones as spent, and ignores the guessed ones.
  local may_wait = not (list[1] and is_inside_reservation(task, terms))
  local accounts, wait = {}, nil
  try.estimate = terms.cost_kind and estimate(terms.cost_kind, list)
  try.reserved = terms.cost or within_unspent(try.estimate, list)
  for _, each in ipairs(list) do
    local reserved, guessed = reserved_costs.of(each.kind, each.name)
    local committed = may_wait and "0" or amounts.less(reserved, guessed)
    local least, account = terms.cost or amounts.SMALLEST, each.kind .. " " .. each.name
    if not fits(each, least, committed) then
      return lack_room(task, each, least, committed)
    elseif terms.cost_kind and has_too_many_unpriced(task, each) then
      return refuse(task)
    elseif may_wait and not fits(each, try.reserved, reserved) then
      wait = wait or wait_for(each, account, RESERVED_POLL_MS)
    end
    -- A resource may have two budgets, which share one account.
    accounts[#accounts + 1] = account ~= accounts[#accounts] and account or nil
  end
  try.accounts = accounts[1] and table.concat(accounts, " ")
  return wait
end

function step_cost.take(task, try, terms)
  if not try.reserved then
    return
  end
  try.cost_kind, try.is_guess = terms.cost_kind, terms.cost_kind and "1"
  reserved_costs.add(try)
  if text.has_word(try.accounts, "resource") then
    rest.await(task) -- A resource outlives the task, so the task must stay until it has paid.
  end
end

function step_cost.describe(try, reply)
  reply.is_budgeted = try.accounts and 1
end

-- A try whose cost is a function reports what it has cost so far, in case it does not complete.
function step_cost.report(task, key, amount)
  local try = tries.load(task, key)
  if try then
    try.cost_so_far = amount
    tries.save(task, try)
  end
end

local function amount_due(try, ending)
  if ending.cost or try.cost_so_far then
    return ending.cost or try.cost_so_far
  elseif ending.unstarted or ending.outcome == "outage" then
    return "0"
  end
  local has_raised = ending.outcome ~= "completed"
    and ending.outcome ~= "cancelled"
    and ending.outcome ~= "cut_short"
  return has_raised and try.is_guess and "0" or try.reserved
end

-- A try whose cost is a function has ended, and is charged `amount`.
local function note_price(task, try, ending, amount)
  if ending.cost then
    last_costs.set(try.cost_kind, ending.cost)
  end
  if not amounts.is_zero(amount) then
    task.unpriced_cost = nil
  elseif ending.outcome == "error" and try.accounts then
    task.unpriced_cost = amounts.sum(task.unpriced_cost or "0", try.estimate)
  end
end

function step_cost.release(task, try, ending)
  if not try.reserved then
    return
  end
  reserved_costs.remove(try)
  local amount = amount_due(try, ending)
  if try.cost_kind then
    note_price(task, try, ending, amount)
  end
  steps.add_cost(task, try.key, amount)
  local charged = charge.resources(task, text.words(try.charged_to))
  if ending.outcome == "cut_short" then
    charge.task(task, charged, amount) -- The attempt's own outcome decides the task's fate.
  else
    spend.record(task, amount, charged)
  end
end

return step_cost
