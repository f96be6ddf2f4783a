-- Fleet-wide limits: concurrency, rates and budgets per period. An idle resource has no keys.
--
-- The set `slots:<name>` has the running tasks. The hash `weights:<name>` has each one's weight
-- above 1, and under "" the sum of those. For budgets, see resource_budgets.lua.
local cache = require("storage.cache")
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local names = require("storage.names")
local rates = require("scheduling.rates")
local resource_budgets = require("scheduling.resource_budgets")
local resources = require("scheduling.resources")
local sets = require("storage.sets")
local text = require("storage.text")
local timers = require("scheduling.timers")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")

local limits = {}

-- `amounts["llm 3 db 1"]` is `{ llm = 3, db = 1 }`.
local amounts = cache(function(line)
  local words, found = text.words(line), {}
  for i = 1, #words, 2 do
    found[words[i]] = tonumber(words[i + 1])
  end
  return found
end)

local function extra_weight(name, id)
  return hashes.number("weights:" .. name, id) or 0
end

local extra_weights = tx.memo(function(name)
  return { sum = extra_weight(name, "") }
end)

local function set_extra_weight(name, id, before, after)
  local extra = extra_weights(name)
  extra.sum = extra.sum + after - before
  hashes.set("weights:" .. name, id, after > 0 and after or nil)
  hashes.set("weights:" .. name, "", extra.sum > 0 and extra.sum or nil)
end

-- Have the lanes that are parked on the resource's limits checked again.
local function announce_room(name)
  timers.bring_forward("limit " .. name, tx.now)
end

-- How much of a resource a task takes. `task` may be as `tasks.peek` gives it.
function limits.weight(task, name)
  return amounts[task.weights or ""][name] or 1
end

-- Do tasks compete for the resource's concurrency or rate?
function limits.is_shared(name)
  local options = resources.options(name)
  return options.concurrency or options.rate
end

function limits.slots_used(name)
  return sets.count("slots:" .. name) + extra_weights(name).sum
end

function limits.holders(name, count)
  return tx.read("SRANDMEMBER", "slots:" .. name, count)
end

-- A weight above the limit counts as the whole limit, or its task could never start.
local function capped(weight, reserved, limit)
  return math.min(weight, limit) + math.min(reserved, limit)
end

-- The limit that keeps a task of this `weight` from starting now, if `reserved` is kept for others:
-- "budget", "concurrency", "rate" or nil. For a budget or a rate, it also returns until when.
function limits.reached(name, weight, reserved)
  local options = resources.options(name)
  local slots, rate = options.concurrency, options.rate
  local free_at = resource_budgets.exists(name) and resource_budgets.passed_until(name)
  if free_at then
    return "budget", free_at
  elseif slots and limits.slots_used(name) + capped(weight, reserved, slots) > slots then
    return "concurrency"
  end
  free_at = rate and rates.free_at(name, capped(weight, reserved, rate))
  return free_at and "rate" or nil, free_at
end

function limits.take(name, id, weight)
  -- Slots are counted even with no limit, so that a new limit sees what already runs.
  sets.add("slots:" .. name, id)
  if weight > 1 then
    set_extra_weight(name, id, 0, weight - 1)
  end
  if resources.options(name).rate then
    rates.start(name, weight)
  end
end

function limits.release(name, id)
  sets.remove("slots:" .. name, id)
  if extra_weights(name).sum > 0 then
    set_extra_weight(name, id, extra_weight(name, id), 0)
  end
  announce_room(name)
end

-- An attempt reports that it has used `amount` of a rate in all. `task.used` has its last reports.
function limits.correct(task, name, amount)
  if not resources.options(name).rate then
    return
  end
  local is_needed = names.lanes[task.lane].need_positions[name]
  local weight, used = is_needed and limits.weight(task, name) or 0, {}
  for each, total in pairs(amounts[task.used or ""]) do
    used[#used + 1] = each ~= name and each .. " " .. digits[total] or nil
  end
  local before = amounts[task.used or ""][name] or weight
  task.used =
    table.concat({ name .. " " .. digits[amount], unpack(used, 1, math.min(#used, 31)) }, " ")
  rates.correct(name, weight, before, amount, tokens.claim_of(task).at)
  if amount < before then
    announce_room(name)
  end
end

return limits
