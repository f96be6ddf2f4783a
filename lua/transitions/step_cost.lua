-- The rule for a step's `cost` (see step_tries.lua).
local spend = require("transitions.spend")

local step_cost = {}

function step_cost.check(task, _, terms)
  if terms.has_cost then
    spend(task, "0") -- This fails the task if one of its budgets has been passed.
    return task.revoked and { refused = "budget" } or nil
  end
end

return step_cost
