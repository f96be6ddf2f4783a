-- While a breaker is open, one worker at a time calls its resource's probe function.
--
-- `probe_calls:<declaration>` has the breakers, by when the next call is due. A worker that takes a
-- call has a lease on it, after which another worker may take it. The breaker's marker outlasts the
-- lease, so that no task probes meanwhile. The marker still expires if no worker is left to call.
local breakers = require("scheduling.breakers")
local digits = require("storage.digits")
local resources = require("scheduling.resources")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

-- Added to a call's timeout, for starting a runner and for reporting.
local SLACK_MS = 10000

local probe_calls = {}

local function lease_ms(name)
  return resources.options(name).probe_timeout_ms + SLACK_MS
end

local function is_wanted(name, declaration)
  local state, breaker = breakers.state(name)
  return state ~= "closed"
    and breaker.calls_under == declaration
    and resources.options(name).probe_timeout_ms
    and (state == "open" or breaker.call_error and not breaker.probe)
end

-- Append the resource and the token of each due call to `taken`, until it has `count` calls.
-- Returns when the declaration's next call is due.
function probe_calls.take(declaration, taken, count)
  local key = "probe_calls:" .. declaration
  for _, name in ipairs(sorted_sets.members_up_to(key, tx.now, tx.SLICE)) do
    if #taken >= 2 * count or tx.work_done >= tx.SLICE then
      break
    end
    tx.work_done = tx.work_done + 1
    local breaker = breakers.load(name)
    if is_wanted(name, declaration) then
      local lapses_at = tx.now + lease_ms(name)
      breaker.call = digits[tx.ticket()]
      sorted_sets.add(key, name, lapses_at)
      breakers.set_marker(breaker, math.max(breaker.cools_at, lapses_at + SLACK_MS))
      taken[#taken + 1], taken[#taken + 2] = name, breaker.call
    else
      sorted_sets.remove(key, name)
      if breaker and breaker.calls_under == declaration then
        breakers.stop_calls(breaker)
      end
    end
  end
  return (select(2, sorted_sets.first(key)))
end

-- `problem` is what the function raised, or nil if it passed. A pass ends the cooldown only after a
-- call has raised. A function that has always passed cannot see whatever opened the breaker.
function probe_calls.answer(name, token, problem)
  local breaker, options = breakers.load(name), resources.options(name)
  if not (breaker and breaker.call == token) then
    return
  elseif breaker.probe then -- The answer is so late that a task is already probing.
    return breakers.stop_calls(breaker)
  end
  if breaker.call_error and not problem then
    breaker.cools_at = breaker.held_until
  end
  breaker.call, breaker.call_error = nil, problem
  local next_at, ends_at = tx.now + options.cooldown_ms, breaker.cools_at
  if problem and options.probe_timeout_ms then
    ends_at = math.max(ends_at, next_at + lease_ms(name))
  end
  sorted_sets.add("probe_calls:" .. breaker.calls_under, name, next_at)
  breakers.set_marker(breaker, ends_at)
end

-- When the next call is due, unless one is under way.
function probe_calls.next_at(breaker)
  return breaker.calls_under
    and not breaker.call
    and sorted_sets.score("probe_calls:" .. breaker.calls_under, breaker.id)
end

return probe_calls
