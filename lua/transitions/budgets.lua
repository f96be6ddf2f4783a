-- Budgets and caps on follow-ups. Each applies to a task and all its descendants.
--
-- A descendant's `accounts` names its owners, the ancestors whose caps apply to it: the first task
-- of the family, and each one with caps of its own. An owner stays stored while it has descendants,
-- which its `heirs` counts.
local amounts = require("storage.amounts")
local backlog = require("scheduling.backlog")
local defaults = require("storage.defaults")
local runs = require("storage.runs")
local tasks = require("storage.tasks")
local text = require("storage.text")

local DEFAULT_MAX_FOLLOWUPS = defaults.task.max_followups
local MAX_OWNERS = 100
-- The `declared_followups` of a task that declared no cap, and has got one from a retry.
local UNDECLARED = -1

local budgets = {}

local function ancestors(task)
  local found = {}
  for _, id in ipairs(text.words(task.accounts)) do
    found[#found + 1] = tasks.load(id)
  end
  return found
end

-- The tasks whose caps apply to this one, itself included.
local function owners(task)
  local found = ancestors(task)
  found[#found + 1] = task
  return found
end

-- The tasks whose budgets apply to this one, and then its run.
local function payers(task)
  local found = owners(task)
  found[#found + 1] = runs.of(task)
  return found
end

local function overspent(owner)
  return owner.budget and amounts.above(owner.spent, owner.budget)
end

-- Record a spend. Returns the id of a task, or a run, whose budget is now passed.
function budgets.spend(task, amount)
  local passed
  for _, owner in ipairs(payers(task)) do
    owner.spent = amounts.sum(owner.spent, amount)
    passed = passed or overspent(owner) and owner.id
  end
  return passed
end

-- The budgets of tasks and of the run that apply to a task, as step_cost.lua takes them.
function budgets.list(task)
  local found, run = {}, runs.of(task)
  for _, owner in ipairs(payers(task)) do
    if owner.budget then
      local kind = owner == run and "run" or "task"
      found[#found + 1] =
        { kind = kind, name = owner.id, budget = owner.budget, spent = owner.spent }
    end
  end
  return found
end

local function lacks_room_in(owner, count)
  local cap = owner.max_followups or (not owner.accounts and DEFAULT_MAX_FOLLOWUPS)
  return cap and owner.followups + count > cap
end

-- If `count` more follow-ups would pass a cap, returns the id of the task that has that cap.
function budgets.lacks_room(task, count)
  local all = owners(task)
  for _, owner in ipairs(all) do
    if lacks_room_in(owner, count) or #all > MAX_OWNERS then
      return owner.id
    end
  end
end

-- The task, or the subtask whose failure failed it, if that has failed for this reason.
local function stopped_for(reason, task)
  local failed = task.failed_subtask and task.cause and tasks.load(task.cause) or task
  return failed.reason == reason and failed or nil
end

-- Those of `candidates` in which a retry sets `field` to `value`: all that are too short, or else
-- the task itself. The answer is none if the bound that `stopped` the task has that value already,
-- as when an earlier task of the same request has raised it.
local function choose(task, stopped, candidates, field, value, is_short)
  local found, is_raised = {}, false
  for _, owner in ipairs(candidates) do
    found[#found + 1] = is_short(owner) and owner or nil
    is_raised = is_raised or owner[field] == value
  end
  found[1] = found[1] or not (stopped and is_raised) and task or nil
  return found
end

local function budgets_to_replace(task, budget)
  local stopped = stopped_for("budget_exceeded", task)
  local refused = stopped and stopped.refused_cost or "0"
  return choose(task, stopped, payers(task), "budget", budget, function(owner)
    return owner.budget and amounts.above(amounts.sum(owner.spent, refused), owner.budget)
  end)
end

-- How many follow-ups a cap has refused the task, if that is why it failed.
local function refused_followups(task)
  local stopped = stopped_for("followups_exhausted", task)
  return stopped and (stopped.refused_followups or 1) or 0
end

local function caps_to_replace(task, cap)
  local refused = refused_followups(task)
  return choose(task, refused > 0, owners(task), "max_followups", cap, function(owner)
    return lacks_room_in(owner, refused)
  end)
end

-- For a retry: replace the budgets and the caps that have stopped the task, or else its own. Either
-- new bound may be nil. If either is too low, this changes nothing.
--
-- Refusals: "budget_too_low", the amount spent | "cap_too_low", the lowest cap that would do
function budgets.replace(task, budget, cap)
  local paying = budget and budgets_to_replace(task, budget) or {}
  local capped = cap and caps_to_replace(task, cap) or {}
  for _, owner in ipairs(paying) do
    if amounts.above(owner.spent, budget) then
      return "budget_too_low", owner.spent
    end
  end
  for _, owner in ipairs(capped) do -- The oldest comes first, and has counted the most.
    local needed = owner.followups + refused_followups(task)
    if needed > cap then
      return "cap_too_low", needed
    end
  end
  for _, owner in ipairs(paying) do
    owner.budget = budget
  end
  for _, owner in ipairs(capped) do
    owner.declared_followups = owner.declared_followups or owner.max_followups or UNDECLARED
    owner.max_followups = cap
  end
end

function budgets.add_followups(task, count)
  for _, owner in ipairs(owners(task)) do
    owner.followups = owner.followups + count
  end
end

-- An ancestor with the same caps always reaches them first, so such a task need not be an owner.
-- That keeps `accounts` short in a recursion.
--
-- If a retry has replaced the ancestor's cap, compare with the cap that it declared. Otherwise the
-- next task of a recursion would bring the old cap back. A cap that a retry gave to the task itself
-- is never a repeat.
local function repeats_caps_of(ancestor, task)
  return ancestor.budget == task.budget
    and (ancestor.declared_followups or ancestor.max_followups) == task.max_followups
    and not task.declared_followups
end

-- The `accounts` of this task's follow-ups.
function budgets.inherited_owners(task)
  if not task.accounts then
    return task.id
  elseif not (task.budget or task.max_followups) then
    return task.accounts
  end
  for _, ancestor in ipairs(ancestors(task)) do
    if repeats_caps_of(ancestor, task) then
      return task.accounts
    end
  end
  return task.accounts .. " " .. task.id
end

function budgets.add_descendant(task)
  for _, ancestor in ipairs(ancestors(task)) do
    ancestor.heirs = ancestor.heirs + 1
  end
end

function budgets.remove_descendant(task)
  for _, ancestor in ipairs(ancestors(task)) do
    ancestor.heirs = ancestor.heirs - 1
    if ancestor.expired and ancestor.heirs == 0 then
      backlog.add(ancestor.id)
    end
  end
end

return budgets
