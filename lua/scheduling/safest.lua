-- Merges several apps' options into the safest. Each function takes a list of tables of numbers.
local safest = {}

local function extreme(pick, list, name)
  local found
  for _, options in ipairs(list) do
    found = options[name] and pick(found or options[name], options[name]) or found
  end
  return found
end

-- One amount per period that keeps within all of those in the list. For example, "10 a second" and
-- "100 a minute" give "10 in 6 seconds": the slower one is cut into parts that fit the other.
local function per_period(list, amount_name, period_name)
  local least, slowest, slowest_ms = extreme(math.min, list, amount_name), nil, nil
  if not least or least == 0 then
    return least, extreme(math.max, list, period_name)
  end
  for _, options in ipairs(list) do
    local amount, period_ms = options[amount_name], options[period_name]
    if amount and (not slowest or amount / period_ms < slowest / slowest_ms) then
      slowest, slowest_ms = amount, period_ms
    end
  end
  local part, part_ms = math.floor(slowest / math.ceil(slowest / least)), 0
  for _, options in ipairs(list) do
    if options[amount_name] then
      local parts = math.floor(options[amount_name] / part)
      part_ms = math.max(part_ms, math.ceil(options[period_name] / parts))
    end
  end
  return part, part_ms
end

-- Set each limit of `into` to the lowest in the list, and return `into`.
function safest.limits(list, into)
  into.concurrency = extreme(math.min, list, "concurrency")
  into.rate, into.period_ms = per_period(list, "rate", "period_ms")
  into.budget_millionths, into.budget_period_ms =
    per_period(list, "budget_millionths", "budget_period_ms")
  into.monthly_millionths = extreme(math.min, list, "monthly_millionths")
  into.stop_on_partition = extreme(math.max, list, "stop_on_partition")
  return into
end

-- A threshold of 0 never opens the breaker, so it is the highest.
local function lower_threshold(a, b)
  return a == 0 and b or b == 0 and a or math.min(a, b)
end

-- Like `limits`, for the options of the breaker that opens soonest and stays open longest.
function safest.breaker(list, into)
  into.threshold = extreme(lower_threshold, list, "threshold")
  into.cooldown_ms = extreme(math.max, list, "cooldown_ms")
  local most = extreme(math.max, list, "max_cooldown_ms")
  into.max_cooldown_ms = most and math.max(most, into.cooldown_ms or 0)
  return into
end

-- The longest retention in the list. An app that leaves a value out counts as having its default.
-- If every app leaves a value out, so does the result.
function safest.retention(list, defaults)
  local found = {}
  for name, default in pairs(defaults) do
    found[name] = extreme(math.max, list, name)
    for _, stated in ipairs(list) do
      found[name] = found[name] and math.max(found[name], stated[name] or default)
    end
  end
  return found
end

return safest
