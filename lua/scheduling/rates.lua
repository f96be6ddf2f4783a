-- Rate limits. No span of time as long as the period has more starts than the rate allows.
--
-- The list `starts:<name>` has the exact times of the starts that weigh 1, newest first. Other
-- weights, and corrections, are in the window `usage:<name>`. Usage beyond the rate becomes that
-- window's `debt`. As room comes free, it pays off the debt before any task starts.
local digits = require("storage.digits")
local resources = require("scheduling.resources")
local tx = require("storage.transaction")
local windows = require("storage.windows")

local MAX_LOGGED = 100000
-- The debt is capped, so that one wild correction cannot stop a resource for good.
local MAX_DEBT_PERIODS = 100

local rates = {}

-- For each resource, how many starts this call has logged.
local get_starts = tx.table(function(starts, prefix)
  for name, count in next, starts do
    local key, options, times = "starts:" .. name, resources.options(name), {}
    for i = 1, count do
      times[i] = digits[tx.now]
    end
    tx.send_all("LPUSH", key, times)
    tx.send("LTRIM", prefix .. key, "0", digits[options.rate - 1])
    tx.send("PEXPIRE", prefix .. key, digits[options.period_ms])
  end
end)

-- When the period will contain only `most` of the logged starts. That may be in the past.
local function log_falls_at(name, most, options)
  local at = most - (get_starts()[name] or 0)
  local started = at < 0 and tx.now or tx.read("LINDEX", "starts:" .. name, digits[at])
  return started and started + options.period_ms or 0
end

-- How many logged starts are within the period.
local function logged(name, options)
  local low, high = 0, tx.read("LLEN", "starts:" .. name) + (get_starts()[name] or 0)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if log_falls_at(name, middle, options) > tx.now then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

local function save(window, options)
  windows.save(window, math.ceil(options.period_ms * (1 + window.debt / options.rate)))
end

-- The usage window, after moving as much of its debt into it as now fits.
local function usage(name, options)
  local window = windows.load("usage", name)
  local room = window.debt > 0 and options.rate - window.total - logged(name, options) or 0
  if room > 0 then
    windows.add(window, math.min(room, window.debt), options.period_ms)
    window.debt = math.max(window.debt - room, 0)
    save(window, options)
  end
  return window
end

-- How much of the rate is in use, debt included.
function rates.used(name)
  local options = resources.options(name)
  local window = usage(name, options)
  return window.total + window.debt + logged(name, options)
end

-- When `amount` more will fit, or nil if it fits now. With a debt, it is only when to look again.
function rates.free_at(name, amount)
  local options = resources.options(name)
  local window = usage(name, options)
  local room, soonest, at = options.rate - amount - window.total, math.huge, tx.now
  if window.debt > 0 then
    room = options.rate - 1 - window.total
  end
  for i = 1, #window + 1 do
    soonest = room >= 0 and math.min(soonest, math.max(at, log_falls_at(name, room, options)))
      or soonest
    if not window[i] or soonest <= window[i].ends_at then
      break
    end
    room, at = room + window[i].amount, window[i].ends_at
  end
  return soonest > tx.now and math.min(soonest, tx.now + 2 * options.period_ms) or nil
end

local function is_logged(weight, options)
  return weight == 1 and options.rate <= MAX_LOGGED
end

local function charge(name, amount, options)
  local window = windows.load("usage", name)
  window.debt = math.min(window.debt + amount, MAX_DEBT_PERIODS * options.rate)
  save(usage(name, options), options)
end

function rates.start(name, weight)
  local options, starts = resources.options(name), get_starts()
  if is_logged(weight, options) then
    starts[name] = (starts[name] or 0) + 1
  else
    charge(name, weight, options)
  end
end

-- Correct an attempt's usage from `before` to `amount`. It began at `started_at`, with `weight`.
function rates.correct(name, weight, before, amount, started_at)
  local options = resources.options(name)
  if is_logged(weight, options) then -- A logged start cannot be taken back.
    before, amount = math.max(before, 1), math.max(amount, 1)
  end
  if amount >= before then
    return charge(name, amount - before, options)
  end
  local window = windows.load("usage", name)
  local of_debt = math.min(before - amount, window.debt)
  window.debt = window.debt - of_debt
  windows.take_back(window, before - amount - of_debt, started_at, options.period_ms)
  save(window, options)
end

return rates
