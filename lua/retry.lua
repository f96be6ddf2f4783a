-- Give failed or cancelled tasks a new allowance.
--
-- ARGV: a request id, so that a repeat grants no second allowance; note; budget or ""; ids
-- Verdicts (see lib/batch.lua): "ok" | "not_found" | "wrong_state", state | "parent_failed", root
--   cause | "unique_held", holder | "budget_too_low", spent
local accounts = require("accounts")
local batch = require("batch")
local dependencies = require("dependencies")
local notes = require("notes")
local states = require("states")
local tasks = require("tasks")

local request, note, budget = ARGV[1], ARGV[2], ARGV[3]

return batch(4, function(task)
  if task.request == request then
    return "ok"
  elseif task.state ~= "failed" and task.state ~= "cancelled" then
    return "wrong_state", task.state
  end
  dependencies.reconsider(task)
  if task.failed_parent then
    return "parent_failed", dependencies.root_cause(task)
  end
  local holder = task.unique and states.holder(task.unique)
  if holder then
    return "unique_held", holder
  end
  local spent = budget ~= "" and accounts.raise_budget(task, budget)
  if spent then
    return "budget_too_low", spent
  end
  task.request, task.failures, task.deferrals = request, nil, nil
  tasks.forget_outages(task)
  notes.add(task, "retry", note)
  states.revive(task)
  return "ok"
end)
