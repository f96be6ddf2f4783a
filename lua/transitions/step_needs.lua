-- The rule for a step's `needs` (see step_tries.lua). A try takes its resources as an attempt does,
-- and its ending tells their breakers what an attempt's would.
--
-- `terms` has `needs`, `weights` as in a task's record, and `within`, the steps around this one.
local blockers = require("scheduling.blockers")
local breakers = require("scheduling.breakers")
local build_verdicts = require("scheduling.build_verdicts")
local groups = require("storage.groups")
local indexes = require("storage.indexes")
local leases = require("storage.leases")
local limits = require("scheduling.limits")
local names = require("storage.names")
local narrower = require("scheduling.narrower")
local outage = require("transitions.outage")
local resources = require("scheduling.resources")
local rest = require("storage.rest")
local sorted_sets = require("storage.sorted_sets")
local step_deadlocks = require("scheduling.step_deadlocks")
local text = require("storage.text")
local tokens = require("storage.tokens")
local trial_requests = require("scheduling.trial_requests")
local tries = require("storage.tries")
local tx = require("storage.transaction")
local verdicts = require("scheduling.verdicts")
local workers = require("storage.workers")

-- Two priorities above any task's. A step that others wait for must not also wait behind them:
-- one that uses a slot or a probe which is already held for it, and one inside a step with a slot.
local SHARES_WHAT_IS_HELD, INSIDE_A_HOLDER = 101, 100.5
-- The claim's start counts as the start of a step that follows within this time.
local CLAIM_COVERS_MS = 10000

local step_needs = {}

local function holds_slot(task, around, name)
  for _, try in ipairs(around) do
    if text.has_word(try.needs, name) then
      return true
    end
  end
  return names.lanes[task.lane].need_positions[name] ~= nil
end

local function holds_probe(task, within, name)
  local breaker = breakers.load(name)
  return breaker
    and breaker.probe == task.id
    and (not breaker.probe_step or text.has_word(within, breaker.probe_step))
end

local function is_inside_a_holder(around)
  for _, try in ipairs(around) do
    for _, name in ipairs(text.words(try.needs)) do
      if resources.options(name).concurrency then
        return true
      end
    end
  end
end

-- The lane in which the step would wait.
local function lane_for(task, terms)
  local around, needs, held = tries.around(task, terms.within), text.words(terms.needs), {}
  for _, name in ipairs(needs) do
    local has_slot = resources.options(name).concurrency and holds_slot(task, around, name)
    held[#held + 1] = has_slot and "slot:" .. name or nil
    held[#held + 1] = holds_probe(task, terms.within, name) and "probe:" .. name or nil
  end
  local priority = held[1] and SHARES_WHAT_IS_HELD or is_inside_a_holder(around) and INSIDE_A_HOLDER
  return names.lane_for_step(names.lanes[task.lane], priority, held, needs)
end

-- How much of a rate the claim has taken that no step has used yet. If the first step had to take
-- it again, a task that needs the same rate could spend all of it on resuming.
local function taken_by_claim(task, name)
  local claim, period_ms = tokens.claim_of(task), resources.options(name).period_ms or 0
  local is_unused = names.lanes[task.lane].need_positions[name]
    and tx.now - claim.at < math.min(period_ms, CLAIM_COVERS_MS)
    and not text.has_word(task.used_by_steps, name)
  return is_unused and limits.weight(task, name) or 0
end

-- The step's weights, less what the claim has taken for it. This stands for a task in limits.lua.
-- Also returns whether the step still competes with others for any limit.
local function demand_of(task, terms)
  local words, is_contested = {}, false
  for i, name in ipairs(text.words(terms.needs)) do
    local credit = taken_by_claim(task, name)
    local weight = credit > 0 and math.max(limits.fitting_weight(terms, name) - credit, 0)
      or limits.weight(terms, name)
    words[i] = string.format("%s %d", name, weight)
    is_contested = is_contested or weight > 0 and limits.is_shared(name)
  end
  return { weights = table.concat(words, " ") }, is_contested
end

-- `waiting` is from `step_lanes.take_out`, if the step has been waiting.
function step_needs.check(task, _, terms, _, waiting)
  if not terms.needs then
    return
  end
  local lane, ticket = lane_for(task, terms), waiting and waiting.ticket or tx.last_ticket + 1
  local is_first = waiting and waiting.is_in_time
  local rank = is_first and blockers.FIRST_RANK or lane.base_rank + ticket
  local demand, is_contested = demand_of(task, terms)
  local blocker = blockers.first_of_needs(lane, rank, demand)
  local is_behind = is_contested
    and not is_first
    and select(2, sorted_sets.first(lane.key)) < ticket
  local jammed = blocker and terms.within and step_deadlocks.find(task, lane, terms)
  if jammed then
    return { refused = "deadlock", subject = jammed }
  elseif blocker or is_behind then
    return {
      waiting_for = "needs",
      lane = lane,
      weights = terms.weights,
      within = terms.within,
      ends_at = blocker and blocker.ends_at,
    }
  end
end

local function take_limits(task, try, name, weight, has_slot)
  local credit = taken_by_claim(task, name)
  if credit > 0 then
    task.used_by_steps = text.with_word(task.used_by_steps, name)
  end
  if not has_slot then
    limits.take_slot(name, try.id, weight)
    try.slots = text.with_word(try.slots, name)
  end
  limits.take_rate(name, math.max(weight - credit, 0))
  if tx.newest_held_lane then
    trial_requests.make_due(name)
  end
end

function step_needs.take(task, try, terms)
  if not terms.needs then
    return
  end
  local around = tries.around(task, terms.within)
  rest.await(task) -- Release 1.1 must not erase the record of what the try holds.
  try.needs, try.weights, try.token = terms.needs, terms.weights, tokens.new("step", "0")
  for _, name in ipairs(text.words(terms.needs)) do
    take_limits(task, try, name, limits.weight(terms, name), holds_slot(task, around, name))
    task.doing_without = text.without_word(task.doing_without, name)
    local state, breaker = breakers.state(name, names.lanes[task.lane].handler)
    if state == "probing" and not breaker.probe then
      breakers.begin_probe(name, task, try.key)
      task.step_probes = text.with_word(task.step_probes, name)
    end
    if resources.options(name).stop_on_partition then
      -- The worker counts the lease from this call.
      leases.extend(task.id, indexes.entry(task.id, task), task.lease_ms)
      try.stop_on_partition = "1"
    end
  end
end

function step_needs.describe(try, reply)
  reply.stop_on_partition = try.stop_on_partition
end

local function is_build_suspect(task)
  local worker = workers.load(tokens.claim_of(task).worker)
  local group = worker and worker.group and groups.by_id[worker.group]
  local facts = group and group.app and { app = group.app, build = group.build, hold_after = 1 }
  return facts and build_verdicts.is_suspect(task, facts)
end

-- `ending.counted` says that the error came from an inner step, whose own needs have counted it.
local function tell_breakers(task, try, needs, ending)
  -- Breakers judge an outcome by when its work began, so they get the try's token for the claim's.
  local as_of_try = setmetatable({ token = try.token }, { __index = task })
  local has_timed_out = ending.attempt_outcome == "timeout"
  local kind = has_timed_out and "timeout" or ending.outcome == "error" and ending.kind
  if ending.outcome == "completed" then
    for _, name in ipairs(needs) do
      verdicts.progress(name, as_of_try)
      verdicts.success(name, as_of_try)
    end
  elseif ending.counted then
    return
  elseif ending.outcome == "outage" then
    outage.of_step(as_of_try, needs, ending)
  elseif kind and not ending.fatal and not is_build_suspect(task) then
    verdicts.shared_first(needs, narrower.among(needs), function(name, narrow_names)
      verdicts.failure(name, as_of_try, narrow_names, kind)
    end)
  end
end

function step_needs.release(task, try, ending)
  if not try.needs then
    return
  end
  local needs = text.words(try.needs)
  tell_breakers(task, try, needs, ending)
  for _, name in ipairs(text.words(try.slots)) do
    limits.release(name, try.id)
    trial_requests.announce_room(name)
  end
  for _, name in ipairs(needs) do
    breakers.release(name, task.id, try.key)
    if (breakers.load(name) or {}).probe ~= task.id then
      task.step_probes = text.without_word(task.step_probes, name)
    end
  end
end

-- `ctx.used` corrects the weight of the innermost step around it that needs the resource, or else
-- that of the attempt.
function step_needs.correct(task, within, name, amount)
  for _, try in ipairs(tries.around(task, within)) do
    if text.has_word(try.needs, name) then
      limits.correct(try, name, limits.weight(try, name), amount, try.at + 0)
      return tries.save(task, try)
    end
  end
  local weight = names.lanes[task.lane].need_positions[name] and limits.weight(task, name) or 0
  limits.correct(task, name, weight, amount, tokens.claim_of(task).at)
end

return step_needs
