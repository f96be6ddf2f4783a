-- Budgets and follow-up caps, which bind a task and all that descends from it.
--
-- A follow-up's `accounts` names the ancestors that it answers to: the first of the family, and
-- each one with caps of its own. Those stay stored while they have `heirs`.
local backlog = require("backlog")
local tasks = require("tasks")
local text = require("text")

local DEFAULT_MAX_FOLLOWUPS = 1000
local MAX_ACCOUNTS = 100
local NANOS = 1e9

local accounts = {}

-- Amounts are decimal text, added as whole units and billionths, because floats would drift.
local function split(amount)
  local whole, fraction = string.match(amount, "^(%d+)%.?(%d*)$")
  return tonumber(whole), tonumber(string.sub(fraction .. "000000000", 1, 9))
end

local function sum(a, b)
  local a_whole, a_nanos = split(a)
  local b_whole, b_nanos = split(b)
  local nanos = a_nanos + b_nanos
  return string.format("%d.%09d", a_whole + b_whole + math.floor(nanos / NANOS), nanos % NANOS)
end

local function above(a, b)
  local a_whole, a_nanos = split(a)
  local b_whole, b_nanos = split(b)
  return a_whole > b_whole or (a_whole == b_whole and a_nanos > b_nanos)
end

local function ancestors(task)
  local found = {}
  for _, id in ipairs(text.words(task.accounts)) do
    found[#found + 1] = tasks.load(id)
  end
  return found
end

local function holders(task)
  local found = ancestors(task)
  found[#found + 1] = task
  return found
end

local function overspent(holder)
  return holder.budget and above(holder.spent, holder.budget)
end

-- Record a spend. Returns the id of a task whose budget is now passed.
function accounts.spend(task, amount)
  local passed
  for _, holder in ipairs(holders(task)) do
    holder.spent = sum(holder.spent, amount)
    passed = passed or overspent(holder) and holder.id
  end
  return passed
end

-- Set every budget that the task has passed, or else its own, to `budget`. If that is less than
-- has been spent, change nothing and return the amount spent.
function accounts.raise_budget(task, budget)
  local passed = {}
  for _, holder in ipairs(holders(task)) do
    passed[#passed + 1] = overspent(holder) and holder or nil
  end
  passed[1] = passed[1] or task
  for _, holder in ipairs(passed) do
    if above(holder.spent, budget) then
      return holder.spent
    end
  end
  for _, holder in ipairs(passed) do
    holder.budget = budget
  end
end

-- Would `count` more follow-ups pass a cap? Returns the id of the task whose cap it is.
function accounts.lacks_room(task, count)
  local all = holders(task)
  for _, holder in ipairs(all) do
    local cap = holder.max_followups or (not holder.accounts and DEFAULT_MAX_FOLLOWUPS)
    if cap and holder.followups + count > cap or #all > MAX_ACCOUNTS then
      return holder.id
    end
  end
end

function accounts.add_followups(task, count)
  for _, holder in ipairs(holders(task)) do
    holder.followups = holder.followups + count
  end
end

-- The `accounts` of this task's follow-ups.
function accounts.bequest(task)
  if not task.accounts then
    return task.id
  elseif not (task.budget or task.max_followups) then
    return task.accounts
  end
  for _, ancestor in ipairs(ancestors(task)) do
    -- An ancestor with the same caps reaches them first. This keeps a recursion's list short.
    if ancestor.budget == task.budget and ancestor.max_followups == task.max_followups then
      return task.accounts
    end
  end
  return task.accounts .. " " .. task.id
end

function accounts.hold(task)
  for _, ancestor in ipairs(ancestors(task)) do
    ancestor.heirs = ancestor.heirs + 1
  end
end

function accounts.release(task)
  for _, ancestor in ipairs(ancestors(task)) do
    ancestor.heirs = ancestor.heirs - 1
    if ancestor.expired and ancestor.heirs == 0 then
      backlog.add(ancestor.id)
    end
  end
end

return accounts
