-- A worker claims tasks. Each claim opens an attempt, with a fresh token and a lease.
local blockers = require("scheduling.blockers")
local breakers = require("scheduling.breakers")
local cache = require("storage.cache")
local counters = require("storage.counters")
local digits = require("storage.digits")
local expiries = require("scheduling.expiries")
local finish = require("transitions.finish")
local indexes = require("storage.indexes")
local leases = require("storage.leases")
local limits = require("scheduling.limits")
local lost = require("scheduling.lost")
local numbers = require("storage.numbers")
local resources = require("scheduling.resources")
local runs = require("storage.runs")
local selection = require("scheduling.selection")
local states = require("storage.states")
local streams = require("storage.streams")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local tokens = require("storage.tokens")
local trial_turns = require("scheduling.trial_turns")
local trials = require("scheduling.trials")
local tx = require("storage.transaction")
local waits = require("scheduling.waits")

local DEFAULTS = tasks.DEFAULTS

local observe_wait = counters.histogram("wait")

local claim = { DESCRIPTION_WIDTH = 3 }

function claim.renew(id, task)
  leases.extend(id, indexes.entry(id, task), numbers[task.lease_ms or DEFAULTS.lease_ms])
end

function claim.mark_started(task)
  if task.state == "claimed" then
    states.set(task, "in_progress")
    streams.announce(task.id, task)
  end
end

-- The attempt is alive. Returns when a breaker that it probes wants to hear so again.
function claim.probe_alive(id, lane)
  local soonest
  for _, need in ipairs(lane.needs) do
    local at = breakers.probe_alive(need, id)
    soonest = at and math.min(at, soonest or at) or soonest
  end
  return soonest
end

local function fields_for_needs(id, lane)
  local alive_at = claim.probe_alive(id, lane)
  local fields = alive_at and "\nprobe_alive_in_ms " .. digits[alive_at - tx.now] or ""
  for _, need in ipairs(lane.needs) do
    if resources.options(need).stop_on_partition then
      return fields .. "\nstop_on_partition 1"
    end
  end
  return fields
end

local usual_fields = cache(function(lane_id)
  return "lane " .. lane_id .. "\nattempt 1\ntimeout_ms " .. DEFAULTS.timeout_ms
end)

-- Add to `claims` what a worker needs to run the attempt: the id, the payload, and lines of
-- "name value", of which the last for a name counts. Returns the size of the payload.
function claim.describe(claims, id, task, lane, attempt)
  local fields = usual_fields[lane.id]
  if task.timeout_ms then
    fields = fields .. "\ntimeout_ms " .. task.timeout_ms
  end
  if task.has_history or task.has_notes or task.has_parents then
    fields = fields
      .. "\nhas_context 1\nattempt "
      .. attempt
      .. "\nfailures "
      .. (task.failures or 0)
    fields = task.alone and fields .. "\nalone 1" or fields
  end
  fields = task.stall_timeout_ms and fields .. "\nstall_timeout_ms " .. task.stall_timeout_ms
    or fields
  fields = task.kill_after_ms and fields .. "\nkill_after_ms " .. task.kill_after_ms or fields
  fields = task.max_failures and fields .. "\nmax_failures " .. task.max_failures or fields
  fields = task.run and fields .. "\nrun " .. task.run or fields
  fields = task.tenant and fields .. "\ntenant " .. task.tenant or fields
  fields = task.headers and fields .. "\nheaders " .. task.headers or fields
  if lane.has_needs then
    fields = fields .. fields_for_needs(id, lane)
  end
  local payload, count = strings.get("payload", id) or "", #claims
  claims[count + 1], claims[count + 2], claims[count + 3] = id, payload, fields
  return #payload
end

local function take_resources(id, task, lane)
  for _, need in ipairs(lane.needs) do
    limits.take(need, id, limits.weight(task, need))
    if tx.newest_held_lane then
      trial_turns.make_due(need)
    end
    if breakers.state(need) == "probing" then
      breakers.begin_probe(need, tasks.load(id))
    end
  end
end

-- What an earlier attempt left in the record must not pass for this one's.
local function forget_last_attempt(task)
  task.last_update, task.progress, task.progress_at = nil, nil, nil
  task.claimed_at, task.claim_ticket, task.lease_ms = nil, nil, nil
  task.new_steps, task.emitted, task.used, task.doing_without = nil, nil, nil, nil
  task.blocked_on, task.blocked_until = nil, nil
  task.needs_from_step, task.finishes_steps = nil, nil
  if task.has_steps then
    waits.clear(task)
  end
end

local function claimed_fields(batch, attempt)
  local fields = { "state", "claimed", "attempt", attempt, "token", batch.token }
  if batch.worker.lease_ms ~= DEFAULTS.lease_ms then -- The usual one takes no field.
    fields[7], fields[8] = "lease_ms", digits[batch.worker.lease_ms]
  end
  return fields
end

local function open_attempt(batch, id, task, lane)
  local attempt, fields = "1", batch.first_attempt_fields
  if task.attempt then
    attempt = digits[task.attempt + 1]
    fields = claimed_fields(batch, attempt)
    forget_last_attempt(tasks.load(id))
  end
  tasks.write(id, fields)
  leases.extend(id, indexes.entry(id, task), batch.worker.lease_ms)
  if lane.has_needs then
    take_resources(id, task, lane)
  end
  batch.bytes = batch.bytes + claim.describe(batch.claims, id, task, lane, attempt)
end

-- A large run is cancelled in slices. A task that those have yet to reach must not start.
local function start_in_run(task)
  if runs.is_cancelled(task) then
    finish.cancel_taken(task)
    return false
  end
  states.count_in_run(task, "claimed")
  return true
end

-- The options that end with a task's first start. Returns false if that comes too late.
local function start_first(task)
  if tasks.has_expired(task) then
    finish.cancel_taken(task, "expired")
    return false
  elseif task.expires_at then
    expiries.remove(task.id)
  end
  if task.unique_until and task.unique then
    tasks.free_unique(task.unique)
    task.unique = nil
  end
  task.expires_at, task.unique_until = nil, nil
  return true
end

local function take(batch, lane, ids, count)
  local sums, claimed, used, now = counters.of(lane.queue), 0, 0, tx.now
  local has_needs = lane.has_needs
  if not batch.token then
    batch.token = tokens.new(batch.worker.id, batch.round)
    batch.first_attempt_fields = claimed_fields(batch, "1")
  end
  repeat
    local id = ids[used + 1]
    local task = tasks.peek(id)
    if has_needs and used > 0 and not blockers.has_room_for(lane, task) then
      break
    end
    used = used + 1
    local is_ready = task.lane == lane.id and (task.state or "ready") == "ready"
    if
      is_ready
      and (not (task.expires_at or task.unique_until) or start_first(tasks.load(id)))
      and (not task.run or start_in_run(tasks.load(id)))
    then
      open_attempt(batch, id, task, lane)
      observe_wait(sums, now - numbers[task.ready_at or task.enqueued_at])
      claimed = claimed + 1
    elseif not tasks.load(id) then
      lost.clear(id, lane, "ready")
    end
  until used == count or batch.bytes >= tx.SLICE_BYTES
  counters.move(sums, "ready", "claimed", claimed)
  tx.work_done = tx.work_done + used - claimed
  batch.room = batch.bytes < tx.SLICE_BYTES and batch.room - claimed or 0
  return used
end

local function fill_with_trials(batch, worker)
  local more, last_queue
  local trials_at = trials.fill(batch, function()
    more, last_queue = selection.fill(batch, worker.group, worker.last_queue)
  end)
  return more or trials_at <= tx.now, last_queue, trials_at < math.huge and trials_at
end

-- Claim up to `count` tasks for a worker, as `workers.for_round` gives it. Returns the claims,
-- their token, whether more may be claimable, the position of the last queue that had its turn, and
-- when to look for held tasks again, if at all.
function claim.batch(worker, round, count)
  local batch = {
    room = count,
    limit = tx.work_done + tx.SLICE,
    take = take,
    claims = {},
    bytes = 0,
    token = false,
    worker = worker,
    round = round,
    first_attempt_fields = false,
  }
  local more, last_queue, trials_at = false, worker.last_queue, false
  if count > 0 and tx.newest_held_lane then
    more, last_queue, trials_at = fill_with_trials(batch, worker)
  elseif count > 0 then
    more, last_queue = selection.fill(batch, worker.group, last_queue)
  end
  return batch.claims, batch.token, more, last_queue, trials_at
end

return claim
