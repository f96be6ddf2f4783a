-- A worker claims tasks. Each claim opens an attempt, with a fresh token and a lease.
local blockers = require("scheduling.blockers")
local breakers = require("scheduling.breakers")
local build_holds = require("scheduling.build_holds")
local counters = require("storage.counters")
local digits = require("storage.digits")
local expiries = require("scheduling.expiries")
local finish = require("transitions.finish")
local held_routes = require("scheduling.held_routes")
local indexes = require("storage.indexes")
local leases = require("storage.leases")
local limits = require("scheduling.limits")
local lost = require("scheduling.lost")
local numbers = require("storage.numbers")
local resources = require("scheduling.resources")
local risky_tasks = require("scheduling.risky_tasks")
local runs = require("storage.runs")
local selection = require("scheduling.selection")
local sequence_line = require("scheduling.sequence_line")
local states = require("storage.states")
local step_lanes = require("scheduling.step_lanes")
local steps = require("storage.steps")
local stream_marks = require("storage.stream_marks")
local streams = require("storage.streams")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tokens = require("storage.tokens")
local trial_requests = require("scheduling.trial_requests")
local trials = require("scheduling.trials")
local tx = require("storage.transaction")
local waits = require("scheduling.waits")

local DEFAULTS = tasks.DEFAULTS

-- The fields of a task that its worker is told, if the task has them.
-- stylua: ignore
local DESCRIBED = {
  "max_failures", "stall_timeout_ms", "kill_after_ms", "run", "tenant", "headers", "sequence",
  "drop", "deferrals", "max_deferrals",
}

local observe_wait = counters.histogram("wait")

local claim = { DESCRIPTION_WIDTH = 3 }

function claim.renew(id, task)
  leases.extend(id, indexes.entry(id, task), tonumber(task.lease_ms or DEFAULTS.lease_ms))
end

function claim.mark_started(task)
  if task.state == "claimed" then
    states.set(task, "in_progress")
    streams.announce(task.id, task)
  end
end

-- Tell the lane's breakers that an attempt is alive, and those that its steps probe. For a probe,
-- returns when to tell them again.
function claim.probe_alive(id, lane, step_probes)
  local soonest
  local needs = step_probes and text.words(step_probes .. " " .. table.concat(lane.needs, " "))
  for _, need in ipairs(needs or lane.needs) do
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

-- Append what a worker needs to run an attempt to `claims`: the id, the payload, and lines of "name
-- value". Returns the size of the payload.
function claim.describe(claims, id, task, lane, attempt)
  local timeout_ms = task.timeout_ms or digits[DEFAULTS.timeout_ms]
  local fields = "lane " .. lane.id .. "\nattempt " .. attempt .. "\ntimeout_ms " .. timeout_ms
  for i = 1, #DESCRIBED do
    local name = DESCRIBED[i]
    if task[name] then
      fields = fields .. "\n" .. name .. " " .. task[name]
    end
  end
  if task.has_history or task.has_notes or task.has_parents or task.inherits then
    fields = fields .. "\nhas_context 1\nfailures " .. (task.failures or 0)
    fields = task.alone and fields .. "\nalone 1" or fields
  end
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
      trial_requests.make_due(need)
    end
    if breakers.state(need, lane.handler) == "probing" then
      breakers.begin_probe(need, tasks.load(id))
    end
  end
end

-- Clear the fields that describe only the previous attempt.
local function forget_last_attempt(task)
  task.last_update, task.progress, task.progress_at = nil, nil, nil
  task.claimed_at, task.claim_ticket, task.lease_ms = nil, nil, nil
  task.new_steps, task.emitted, task.used, task.doing_without = nil, nil, nil, nil
  task.blocked_on, task.blocked_until = nil, nil
  task.needs_from_step, task.finishes_steps = nil, nil
  task.used_by_steps = nil
  if task.waiting_steps then
    step_lanes.renew_grants(task)
  end
  if task.has_steps then
    waits.clear(task)
  end
  if task.stream_cursor then
    stream_marks.before_attempt(task)
  end
end

local function open_attempt(batch, id, task, lane)
  local attempt = digits[(task.attempt or 0) + 1]
  local fields = { "state", "claimed", "attempt", attempt, "token", batch.token }
  if batch.worker.lease_ms ~= DEFAULTS.lease_ms then
    fields[7], fields[8] = "lease_ms", digits[batch.worker.lease_ms]
  end
  if task.attempt then
    forget_last_attempt(tasks.load(id))
  end
  tasks.write(id, fields)
  leases.extend(id, indexes.entry(id, task), batch.worker.lease_ms)
  if lane.has_needs then
    take_resources(id, task, lane)
  end
  if batch.admits then
    build_holds.note_claim(batch.worker.group, tasks.load(id))
  end
  batch.bytes = batch.bytes + claim.describe(batch.claims, id, task, lane, attempt)
end

-- Returns whether the task may start. A large run is cancelled in slices, so a claim may meet one
-- of its tasks first, and then cancels it.
local function start_in_run(task)
  if runs.is_cancelled(task) then
    finish.cancel_taken(task)
    return false
  end
  states.count_in_run(task, "claimed")
  return true
end

-- Apply the options that last until a task first starts. Returns false if the task has expired.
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

-- Release 1.1 retries a task even after its undos. Returns whether the task may start, which needs
-- a retry that forgot the undone steps. Otherwise it is cancelled again.
local function start_after_undos(task)
  if task.undoing or task.undone_from and steps.any_from(task, task.undone_from) then
    finish.cancel_taken(task)
    return false
  end
  task.undone_from = nil
  return true
end

-- Release 1.1 makes a task ready with no regard for its sequence, as at a retry or an approval.
-- Returns whether the task has the turn. Otherwise it goes to wait for it.
local function start_in_sequence(task)
  if sequence_line.holds_back(task, true) then
    states.set(task, "pending")
    indexes.enter(task, "blocked", tx.now)
    return false
  end
  return true
end

-- A retried task joins the back of its sequence, so the tasks ahead may have replaced the state
-- from which its steps were made. Returns whether the task may start. Otherwise it fails again.
local function start_from_state(task)
  if sequence_line.has_stale_steps(task) then
    finish.fail_taken(task, "state_changed")
    return false
  end
  sequence_line.accept_state(task)
  return true
end

-- This is `batch:take` (see scheduling/selection.lua).
local function take(batch, lane, ids, count)
  local sums, claimed, used = counters.of(lane.queue), 0, 0
  batch.token = batch.token or tokens.new(batch.worker.id, batch.round)
  repeat
    local id = ids[used + 1]
    local task = tasks.peek(id)
    if lane.has_needs and used > 0 and not blockers.has_room_for(lane, task) then
      break
    end
    used = used + 1
    local is_ready = task.lane == lane.id and (task.state or "ready") == "ready"
    if is_ready and task.sequence and not task.turn then
      is_ready = start_in_sequence(tasks.load(id))
      task = tasks.peek(id)
    end
    if
      is_ready
      and (not (task.expires_at or task.unique_until) or start_first(tasks.load(id)))
      and (not task.needs_from_step or start_after_undos(tasks.load(id)))
      and (not (task.sequence and task.attempt) or start_from_state(tasks.load(id)))
      and (not task.lost_workers or risky_tasks.admit(batch.worker, tasks.load(id)))
      and (not task.run or start_in_run(tasks.load(id)))
    then
      open_attempt(batch, id, task, lane)
      observe_wait(sums, tx.now - numbers[task.ready_at or task.enqueued_at])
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

-- Prepare a batch for a build that is held, and for tasks that have lost workers.
local function heed_rare_flags(batch)
  risky_tasks.review(batch.worker)
  if build_holds.any_for(batch.worker.group) then
    function batch.admits(route)
      return held_routes.admit(batch, route)
    end
  end
end

-- Claim up to `count` tasks for a worker from `workers.for_round`. Returns the claims, their token,
-- whether more may be claimable, the position of the last queue served, and when to look for held
-- tasks again, if at all. It sets the worker's `held` to the handlers that its build may not run.
function claim.batch(worker, round, count)
  local batch = {
    room = count,
    limit = tx.work_done + tx.SLICE,
    take = take,
    claims = {},
    bytes = 0,
    worker = worker,
    round = round,
  }
  local more, last_queue, trials_at = false, worker.last_queue, math.huge
  local function take_ordinary()
    more, last_queue = selection.fill(batch, worker.group, worker.last_queue)
  end
  if count > 0 and tx.rare_flags then
    heed_rare_flags(batch)
  end
  if count > 0 and tx.newest_held_lane then
    trials_at = trials.fill(batch, take_ordinary)
  elseif count > 0 then
    take_ordinary()
  end
  if batch.held then
    worker.held, trials_at = batch.held, math.min(trials_at, batch.look_at or math.huge)
  end
  more = more or trials_at <= tx.now
  return batch.claims, batch.token, more, last_queue, trials_at < math.huge and trials_at
end

return claim
