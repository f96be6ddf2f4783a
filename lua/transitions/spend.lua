-- An attempt reports a cost. It is recorded even if it passes a budget, which fails the task.
local charge = require("transitions.charge")
local finish = require("transitions.finish")

-- `charged` lists the resources that pay. By default they are the task's.
return function(task, amount, charged)
  local passed = charge.task(task, charged or charge.resources(task), amount)
  if passed and not task.revoked then
    task.refused_cost = nil
    finish.stop_at_limit(task, "budget_exceeded", passed)
  end
end
