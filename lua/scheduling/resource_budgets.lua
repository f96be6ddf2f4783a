-- Resources' budgets: for a sliding period, for a calendar month, or both if two apps differ.
--
-- `spending:<name>` is a window of spends, in millionths. `month_spent:<name>` is "<when the month
-- ends> <amount>". That is counted even with no budget, so that a cap which is set in the middle of
-- a month covers the whole month.
local amounts = require("storage.amounts")
local calendar = require("storage.calendar")
local digits = require("storage.digits")
local resources = require("scheduling.resources")
local strings = require("storage.strings")
local text = require("storage.text")
local tx = require("storage.transaction")
local windows = require("storage.windows")

-- Less than the smallest amount, and more than the error of adding fractions of millionths.
local ROUNDING_MILLIONTHS = 0.0005

local resource_budgets = {}

function resource_budgets.exists(name)
  local options = resources.options(name)
  return (options.budget_millionths or options.monthly_millionths) ~= nil
end

local function spent_in_month(name, ends_at)
  local words = text.words(strings.get_expiring("month_spent", name))
  return tonumber(words[1]) == ends_at and words[2] or "0"
end

-- A resource's budgets, as a list. Each has its `budget`, what is `spent` of it, and `period_ms`.
-- A sliding one has its `window`, and a monthly one `resets_at`.
function resource_budgets.of(name)
  local options, found = resources.options(name), {}
  if options.budget_millionths then
    local window = windows.load("spending", name)
    found[1] = {
      budget = amounts.of_millionths(options.budget_millionths),
      spent = amounts.of_millionths(window.total),
      period_ms = options.budget_period_ms,
      window = window,
    }
  end
  if options.monthly_millionths then
    local began_at, ends_at = calendar.month_of(tx.now)
    found[#found + 1] = {
      budget = amounts.of_millionths(options.monthly_millionths),
      spent = spent_in_month(name, ends_at),
      period_ms = ends_at - began_at,
      resets_at = ends_at,
    }
  end
  return found
end

-- When one of those budgets, which has no room for `amount` now, will have. Nil if it never will.
function resource_budgets.room_at(each, amount)
  if amounts.above(amount, each.budget) then
    return nil
  end
  local most = amounts.to_millionths(amounts.less(each.budget, amount)) + ROUNDING_MILLIONTHS
  return each.resets_at or windows.falls_at(each.window, most)
end

-- If more than a budget of the resource has been spent, returns until when that holds.
function resource_budgets.passed_until(name)
  local latest
  for _, each in ipairs(resource_budgets.of(name)) do
    local at = amounts.above(each.spent, each.budget) and resource_budgets.room_at(each, "0")
    latest = at and math.max(at, latest or at) or latest
  end
  return latest
end

-- The resource's budget that has the least room, or nil.
function resource_budgets.tightest(name)
  local first, second = unpack(resource_budgets.of(name))
  if second and first.budget - first.spent > second.budget - second.spent then
    return second
  end
  return first
end

function resource_budgets.spend(name, amount)
  local options = resources.options(name)
  if options.budget_millionths then
    local window = windows.load("spending", name)
    windows.add(window, amounts.to_millionths(amount), options.budget_period_ms)
    windows.save(window)
  end
  local _, ends_at = calendar.month_of(tx.now)
  local total = amounts.sum(spent_in_month(name, ends_at), amount)
  strings.set_expiring("month_spent", name, digits[ends_at] .. " " .. total, ends_at - tx.now)
end

function resource_budgets.forget(name)
  strings.delete("spending:" .. name)
  strings.delete("month_spent:" .. name)
end

return resource_budgets
