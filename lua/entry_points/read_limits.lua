-- Read resources' limits, and how much of each is in use.
--
-- Arguments: their names; or none, for those that the first lanes, steps and running tasks need
-- Reply: for each resource:
--   name, declared_as
--   running   the weight of its running tasks
--   waiting   set if tasks wait for its limits
--   concurrency; rate, period_ms, rate_used; budget, budget_period_ms, spent
--             for each of these limits that it has
--   resets_at if that budget is monthly
local entry_point = require("entry_point")
local flags = require("storage.flags")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local limits = require("scheduling.limits")
local names = require("storage.names")
local rates = require("scheduling.rates")
local resource_budgets = require("scheduling.resource_budgets")
local resources = require("scheduling.resources")
local text = require("storage.text")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

-- The first lanes of waiting steps, and the resources for whose budgets they wait.
local function some_waiting_steps()
  local lane_ids, budgets = {}, {}
  for id in pairs(flags.has_rare(flags.STEP_LANES) and hashes.scan("lanes", "0") or {}) do
    local lane = names.lanes[id]
    local kind, name = unpack(text.words(lane.account))
    lane_ids[#lane_ids + 1] = lane.of_steps and id or nil
    budgets[#budgets + 1] = (kind == "resource" or kind == "period") and name or nil
  end
  return lane_ids, budgets
end

local function some_in_use(lane_ids, budgets)
  local seen, found = {}, {}
  local function add(needs)
    for _, need in ipairs(needs) do
      if not seen[need] and #found < 2 * tx.SLICE then
        found[#found + 1], seen[need] = need, true
      end
    end
  end
  add(budgets)
  for _, id in ipairs(tx.read("ZRANGE", "lane_names", 0, tx.SLICE - 1)) do
    add(names.lanes[id].needs)
  end
  for _, entry in ipairs(tx.read("ZRANGE", indexes.keys.running, 0, tx.SLICE - 1)) do
    add(names.lanes[select(2, indexes.parse(entry)).id].needs)
  end
  for _, id in ipairs(lane_ids) do
    add(names.lanes[id].needs)
  end
  return found
end

return entry_point.read(function(args)
  local rows, lane_ids, budgets = {}, some_waiting_steps()
  local has_waiting_step = text.positions(budgets)
  for i, name in ipairs(args[1] and args or some_in_use(lane_ids, budgets)) do
    local options, budget = resources.options(name), resource_budgets.tightest(name) or {}
    rows[i] = text.named({
      name = name,
      declared_as = options.declared_as,
      running = limits.slots_used(name),
      waiting = timers.any_parked("limit " .. name) or has_waiting_step[name] ~= nil,
      concurrency = options.concurrency,
      rate = options.rate,
      period_ms = options.period_ms,
      rate_used = options.rate and rates.used(name),
      budget = budget.budget,
      budget_period_ms = budget.period_ms,
      spent = budget.spent,
      resets_at = budget.resets_at,
    })
  end
  return rows
end)
