-- An attempt reports a cost. It has been paid, so it is recorded even if it passes a budget.
--
-- Passing the budget of a task or a run fails the task. Passing that of a resource has the attempt
-- stop soon (see rtq/_replay/overspending.py), and the task then waits for the resource.
local amounts = require("storage.amounts")
local charge = require("transitions.charge")
local finish = require("transitions.finish")
local resource_budgets = require("scheduling.resource_budgets")
local text = require("storage.text")
local tries = require("storage.tries")

local spend = {}

-- `charged` lists the resources that pay. Returns a task or a run whose budget is passed, if any.
function spend.record(task, amount, charged)
  local passed = charge.task(task, charged, amount)
  if passed and not task.revoked then
    task.refused_cost = nil
    finish.stop_at_limit(task, "budget_exceeded", passed)
  end
  return passed
end

local function first_passed(resources)
  for _, name in ipairs(resources) do
    if resource_budgets.passed_until(name) then
      return name
    end
  end
end

-- `ctx.spend`. The reply has `passed` if the attempt must stop now, even inside a step. It has
-- `overspent`, a resource, if the attempt must stop soon.
function spend.report(task, write, is_new)
  local charged = charge.resources(task, text.words(tries.needs_around(task, write.within)))
  local has_passed = spend.record(task, is_new and write.amount or "0", charged)
  local overspent = not amounts.is_zero(write.amount) and first_passed(charged)
  if overspent then
    -- If only a step needs the resource, that step will wait for it, and the task need not.
    task.overspent = first_passed(charge.resources(task))
  end
  return { passed = (has_passed or task.passed_limit) and 1, overspent = overspent or nil }
end

return spend
