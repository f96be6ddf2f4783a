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

-- The task, or the subtask whose failure failed it, if that has failed for this reason.
local function stopped_for(reason, task)
  local failed = task.failed_subtask and task.cause and tasks.load(task.cause) or task
  return failed.reason == reason and failed or nil
end

-- Set every budget that has stopped the task to `budget`. If none has, set its own. If one of them
-- has already spent more than `budget`, change nothing and return that amount.
function budgets.raise(task, budget)
  local passed, stopped, is_raised = {}, stopped_for("budget_exceeded", task), false
  local refused = stopped and stopped.refused_cost or "0"
  for _, owner in ipairs(payers(task)) do
    local is_short = owner.budget and amounts.above(amounts.sum(owner.spent, refused), owner.budget)
    passed[#passed + 1] = is_short and owner or nil
    is_raised = is_raised or owner.budget == budget -- As by an earlier task of the same request.
  end
  passed[1] = passed[1] or not (stopped and is_raised) and task or nil
  for _, owner in ipairs(passed) do
    if amounts.above(owner.spent, budget) then
      return owner.spent
    end
  end
  for _, owner in ipairs(passed) do
    owner.budget = budget
  end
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

-- The tasks whose `max_followups` a retry replaces with `cap`: those that have stopped the task, or
-- else the task itself. Also returns the most follow-ups that any of them has had.
function budgets.caps_to_replace(task, cap)
  local found, stopped, is_raised = {}, stopped_for("followups_exhausted", task), false
  local refused = stopped and (stopped.refused_followups or 1) or 0
  for _, owner in ipairs(owners(task)) do
    found[#found + 1] = lacks_room_in(owner, refused) and owner or nil
    is_raised = is_raised or owner.max_followups == cap -- As by an earlier task of this request.
  end
  found[1] = found[1] or not (stopped and is_raised) and task or nil
  local used = 0
  for _, owner in ipairs(found) do
    used = math.max(used, owner.followups)
  end
  return found, used
end

function budgets.replace_cap(owner, cap)
  owner.declared_followups = owner.declared_followups or owner.max_followups
  owner.max_followups = cap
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
    -- That keeps the list short in a recursion. A cap that a retry has replaced counts as it was
    -- declared, or else the next task of the recursion would bring the old cap back.
    local declared = ancestor.declared_followups or ancestor.max_followups
    if ancestor.budget == task.budget and declared == task.max_followups then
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
