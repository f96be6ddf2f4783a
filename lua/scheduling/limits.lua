-- Fleet-wide limits: concurrency, rates and budgets per period. An idle resource has no keys.
--
-- The set `slots:<name>` has the running tasks, and the running tries of steps.
-- The hash `weights:<name>` has each one's weight
-- above 1, and under "" the sum of those. For budgets, see resource_budgets.lua.
local cache = require("storage.cache")
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local rates = require("scheduling.rates")
local resource_budgets = require("scheduling.resource_budgets")
local resources = require("scheduling.resources")
local sets = require("storage.sets")
local text = require("storage.text")
local timers = require("scheduling.timers")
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

-- The ids of up to `count` tasks that hold slots, themselves or through their steps.
function limits.holders(name, count)
  local ids
  for _, holder in ipairs(tx.read("SRANDMEMBER", "slots:" .. name, count)) do
    ids = text.with_word(ids, string.match(holder, "^[^ ]+"))
  end
  return text.words(ids)
end

-- A weight above a limit counts as the whole limit. This is the weight at the lowest limit.
function limits.fitting_weight(task, name)
  local options, weight = resources.options(name), limits.weight(task, name)
  return math.min(weight, options.concurrency or weight, options.rate or weight)
end

-- How much more weight could start now, which is infinite if the resource has no limits.
function limits.room(name)
  local options = resources.options(name)
  local slots = options.concurrency and options.concurrency - limits.slots_used(name) or math.huge
  local starts = options.rate and options.rate - rates.used(name) or math.huge
  return limits.reached(name, 0, 0) == "budget" and 0 or math.min(slots, starts)
end

-- A weight above the limit counts as the whole limit, or its task could never start.
local function capped(weight, reserved, limit)
  return math.min(weight, limit) + math.min(reserved, limit)
end

-- The limit that keeps a task of this `weight` from starting now, if `reserved` is kept for others:
-- "budget", "concurrency", "rate" or nil. For a budget or a rate, it also returns until when.
-- `has_slot` is for a step whose task, or a step around it, holds a slot for it.
function limits.reached(name, weight, reserved, has_slot)
  local options = resources.options(name)
  local slots, rate = not has_slot and options.concurrency, options.rate
  local free_at = resource_budgets.exists(name) and resource_budgets.passed_until(name)
  if free_at then
    return "budget", free_at
  elseif slots and limits.slots_used(name) + capped(weight, reserved, slots) > slots then
    return "concurrency"
  end
  free_at = rate and rates.free_at(name, capped(weight, reserved, rate))
  return free_at and "rate" or nil, free_at
end

function limits.take_slot(name, id, weight)
  -- Slots are counted even with no limit, so that a new limit sees what already runs.
  sets.add("slots:" .. name, id)
  if weight > 1 then
    set_extra_weight(name, id, 0, weight - 1)
  end
end

function limits.take_rate(name, weight)
  if weight > 0 and resources.options(name).rate then
    rates.start(name, weight)
  end
end

function limits.take(name, id, weight)
  limits.take_slot(name, id, weight)
  limits.take_rate(name, weight)
end

function limits.release(name, id)
  sets.remove("slots:" .. name, id)
  if extra_weights(name).sum > 0 then
    set_extra_weight(name, id, extra_weight(name, id), 0)
  end
  announce_room(name)
end

-- An attempt, or a try of a step, reports that it has used `amount` of a rate in all. It took
-- `weight` at `started_at`. The field `used` of the `user`, a task or a try, has its last reports.
function limits.correct(user, name, weight, amount, started_at)
  if not resources.options(name).rate then
    return
  end
  local used = {}
  for each, total in pairs(amounts[user.used or ""]) do
    used[#used + 1] = each ~= name and each .. " " .. digits[total] or nil
  end
  local before = amounts[user.used or ""][name] or weight
  user.used =
    table.concat({ name .. " " .. digits[amount], unpack(used, 1, math.min(#used, 31)) }, " ")
  rates.correct(name, weight, before, amount, started_at)
  if amount < before then
    announce_room(name)
  end
end

return limits
