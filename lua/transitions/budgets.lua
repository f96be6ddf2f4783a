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

-- Set every budget that the task has passed to `budget`. If it has passed none, set its own. If one
-- of them has already spent more than `budget`, change nothing and return that amount.
function budgets.raise(task, budget)
  local passed = {}
  for _, owner in ipairs(payers(task)) do
    passed[#passed + 1] = overspent(owner) and owner or nil
  end
  passed[1] = passed[1] or task
  for _, owner in ipairs(passed) do
    if amounts.above(owner.spent, budget) then
      return owner.spent
    end
  end
  for _, owner in ipairs(passed) do
    owner.budget = budget
  end
end

-- If `count` more follow-ups would pass a cap, returns the id of the task that has that cap.
function budgets.lacks_room(task, count)
  local all = owners(task)
  for _, owner in ipairs(all) do
    local cap = owner.max_followups or (not owner.accounts and DEFAULT_MAX_FOLLOWUPS)
    if cap and owner.followups + count > cap or #all > MAX_OWNERS then
      return owner.id
    end
  end
end

function budgets.add_followups(task, count)
  for _, owner in ipairs(owners(task)) do
    owner.followups = owner.followups + count
  end
end

-- The `accounts` of this task's follow-ups.
function budgets.inherited_owners(task)
  if not task.accounts then
    return task.id
  elseif not (task.budget or task.max_followups) then
    return task.accounts
  end
  for _, ancestor in ipairs(ancestors(task)) do
    -- An ancestor with the same caps always reaches them first, so this task need not be listed.
    -- That keeps the list short in a recursion.
    if ancestor.budget == task.budget and ancestor.max_followups == task.max_followups then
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
