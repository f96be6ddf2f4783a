-- A step that may not start yet waits in a lane of steps, which is parked like a lane of tasks.
--
-- So steps and tasks stand in one line at each breaker and limit. But a lane of steps is never on
-- offer to workers. Where a lane of tasks would be offered, its first step is woken instead, and
-- room is kept for that step (see step_grants.lua). The step takes the room only when it starts.
--
-- Only the lane holds the step's place. Its task may run on, or be suspended for other waits too.
local blockers = require("scheduling.blockers")
local flags = require("storage.flags")
local groups = require("storage.groups")
local hints = require("storage.hints")
local lanes = require("scheduling.lanes")
local limits = require("scheduling.limits")
local names = require("storage.names")
local parking = require("scheduling.parking")
local readiness = require("scheduling.readiness")
local reservations = require("scheduling.reservations")
local rest = require("storage.rest")
local sorted_sets = require("storage.sorted_sets")
local step_grants = require("scheduling.step_grants")
local tasks = require("storage.tasks")
local timers = require("scheduling.timers")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")
local waiting_steps = require("storage.waiting_steps")
local waits = require("scheduling.waits")

-- A step that must wait for longer than this suspends its task. step_start.py has the same number.
local IN_PLACE_MS = 2000
-- How long a grant lasts once its task has been claimed, so that the replay can reach the step.
local REPLAY_MS = 10000
-- Each time that a step comes too late, its next grant lasts twice as long, up to this many times.
local MAX_DOUBLINGS = 8

local step_lanes = {}

local function grant_ms(step, usual_ms)
  return usual_ms * 2 ^ math.min(step.misses, MAX_DOUBLINGS)
end

-- Take a step out of its lane. Those behind it may fit where it did not.
local function leave_lane(lane, id)
  local place = lanes.place_of(lane)
  lanes.remove(lane, id)
  lanes.rerank(lane)
  for _, need in ipairs(lanes.kind_of(place) == "limit" and lane.needs or {}) do
    timers.bring_forward("limit " .. need, tx.now)
  end
end

-- Returns whether the step still had its grants.
local function give_up_grants(step)
  local had_them = false
  for _, need in ipairs(step.granted and names.lanes[step.lane].needs or {}) do
    had_them = step_grants.remove(need, step.id) or had_them
  end
  return had_them
end

-- A step asks to start. If it was waiting, this takes it out of its lane, and returns it as in
-- storage/waiting_steps.lua. The caller must then pass that to `wait` or `pass_on`.
--
-- It has the field `is_in_time` if room was still being kept for it.
function step_lanes.take_out(task, key)
  local step = task.waiting_steps and waiting_steps.load(task.id, key)
  if step and step.woken then
    step.is_in_time = give_up_grants(step)
  elseif step then
    leave_lane(names.lanes[step.lane], step.id)
  end
  if step then
    waiting_steps.remove(task, step)
  end
  return step
end

-- The step has left its lane for good, or for another. Let the steps behind it have their turn.
function step_lanes.pass_on(step)
  local lane = names.lanes[step.lane]
  if lane.account then
    timers.bring_forward("budget " .. lane.account, tx.now)
  end
  for _, need in ipairs(step.granted and lane.needs or {}) do
    local limit, free_at = parking.is_full(need)
    timers.bring_forward("limit " .. need, not limit and tx.now or free_at or math.huge)
  end
end

-- Park a lane of steps. If nothing blocks it now, park it on `fallback`, to be checked at once.
local function park(lane, fallback)
  local rank = lanes.rerank(lane)
  if rank then
    local place, look_at = parking.place_for(lane, false)
    parking.park(lane, place or fallback, not place and tx.now or look_at, rank)
  end
end

-- Has the first in line at a place, if it is ahead of `rank`, waited for too long to stay in place?
local function is_slow(place, rank)
  local first = names.lanes[(sorted_sets.first("parked:" .. place))]
  local next_task = blockers.next_task(first)
  local since = tonumber(next_task.ready_at or next_task.enqueued_at) or tx.now
  return lanes.rank_of(first) < rank and tx.now - since > IN_PLACE_MS
end

-- Put a step in line. `earlier` is from `take_out`. `objection` has its `lane`, `weights` and
-- `within`, or else a budget's `account`. It may have `ends_at`, before which it cannot end.
--
-- Returns whether the wait will probably be too long for the step to stay in place.
function step_lanes.wait(task, try, objection, earlier)
  local lane = objection.lane or names.lane_for_budget(names.lanes[task.lane], objection.account)
  local step = {
    key = try.key,
    id = try.id,
    lane = lane.id,
    weights = objection.weights,
    within = objection.within,
    ticket = earlier and earlier.ticket or tx.ticket(),
    ready_at = earlier and earlier.ready_at or tx.now,
    misses = earlier and earlier.misses or 0,
  }
  if earlier and earlier.granted and not earlier.is_in_time then
    step.misses = step.misses + 1
  end
  if earlier and (earlier.granted or earlier.lane ~= lane.id) then
    step_lanes.pass_on(earlier)
  end
  rest.await(task) -- Release 1.1 must not erase the task before its step has left the lane.
  flags.set_rare(flags.STEP_LANES, true)
  waiting_steps.save(task, step)
  local place = lanes.push(lane, step.id, step.ticket)
  if lane.account then
    place = "budget " .. lane.account
    lanes.move(lane, place, lanes.rerank(lane))
    if earlier and earlier.woken and earlier.lane == lane.id then
      timers.set(place, objection.ends_at) -- It was woken in vain, so wake none behind it.
    elseif objection.ends_at then
      timers.bring_forward(place, objection.ends_at)
    end
  elseif not place or sorted_sets.first(lane.key) == step.id then
    park(lane, place or "breaker " .. lane.needs[1])
  end
  return (objection.ends_at or 0) - tx.now > IN_PLACE_MS
    or is_slow(lanes.place_of(lane), lane.base_rank + step.ticket)
end

-- Can a worker come for the task? `caller` is the calling worker's group, if it has a free slot.
local function can_resume(lane, caller)
  local blocker = blockers.of_route(lane.route)
  return not blocker or blocker.kind == "no_worker" and caller and groups.serves(caller, lane.route)
end

-- Keep room for a step. If its task must first be claimed, the claim takes the task's own share.
local function grant(task, step, lane)
  local own = task.index ~= "running" and names.lanes[task.lane].need_positions or {}
  for _, need in ipairs(lane.needs) do
    local weight = own[need] and limits.fitting_weight(step, need) - limits.weight(task, need)
      or limits.weight(step, need)
    if limits.is_shared(need) and weight > 0 then
      step_grants.add(need, step.id, weight, grant_ms(step, reservations.GRANT_MS))
      step.granted = "1"
    end
  end
end

local function wake(task, step, lane, caller)
  local is_running, was_suspended = task.index == "running", task.suspended
  if is_running or can_resume(lane, caller) then
    grant(task, step, lane)
  end
  step.woken = "1"
  waiting_steps.save(task, step)
  waits.wake(task, step.key)
  if is_running then
    hints.add("worker:" .. tokens.claim_of(task).worker, "turn " .. task.id)
  elseif was_suspended and task.state == "ready" then
    -- Room that is kept for the step lies idle until the task runs, so then it goes first.
    readiness.move_up(task, step.granted and task.serial or step.ticket)
  end
end

-- Take the first step out of its lane, and wake it. Release 1.1 may have ended its task meanwhile.
local function wake_first(lane, caller)
  local id = sorted_sets.first(lane.key)
  local task_id, key = waiting_steps.parse(id)
  local task, step = tasks.load(task_id), waiting_steps.load(task_id, key)
  lanes.remove(lane, id)
  if task and step and step.lane == lane.id and not step.woken then
    if tasks.FINISHED[task.state] and task.index ~= "running" then
      waiting_steps.remove(task, step)
    else
      wake(task, step, lane, caller)
    end
  end
  tx.work_done = tx.work_done + 1
  return task and step and step.woken ~= nil
end

-- Wake up to `count` of a parked lane's steps, for as long as nothing blocks the first. The lane
-- stays parked. With a `probe_rank`, the first may be the probe of a breaker.
function step_lanes.wake(lane, count, probe_rank, caller)
  local place = lanes.place_of(lane)
  for _ = 1, count do
    local blocker, look_at = parking.place_for(lane, probe_rank)
    if blocker then
      parking.park(lane, blocker, look_at, probe_rank or lanes.rerank(lane))
      return
    end
    wake_first(lane, caller)
    parking.end_reservations(lane)
    probe_rank = false
    if not lanes.rerank(lane) then
      return
    end
  end
  park(lane, place)
end

-- A budget may have room. Only a step's own start can tell, so wake the first two in line. Each
-- that does not have to wait again calls `pass_on`. Returns when to go on if neither comes.
function step_lanes.review_budget(blocker, _, room, caller)
  local woken = 0
  for _ = 1, room do
    local first = sorted_sets.first("parked:" .. blocker)
    if not first or woken == 2 then
      return tx.now + reservations.GRANT_MS
    end
    local lane = names.lanes[first]
    woken = woken + (wake_first(lane, caller) and 1 or 0)
    local rank = lanes.rerank(lane)
    if rank then
      lanes.move(lane, blocker, rank)
    end
  end
  return tx.now
end

-- The task has been claimed, and its replay is on the way to the steps that have grants.
function step_lanes.renew_grants(task)
  for _, step in ipairs(waiting_steps.all(task)) do
    for _, need in ipairs(step.granted and names.lanes[step.lane].needs or {}) do
      step_grants.renew(need, step.id, grant_ms(step, REPLAY_MS))
    end
  end
end

-- The step no longer waits, and has not started.
function step_lanes.withdraw(task, key)
  local step = step_lanes.take_out(task, key)
  if step then
    step_lanes.pass_on(step)
  end
end

-- Withdraw the task's waiting steps. If it `suspends`, those that its attempt has reached stay.
function step_lanes.withdraw_all(task, suspends)
  for _, step in ipairs(waiting_steps.all(task)) do
    if not (suspends and waits.has(task, step.key)) then
      step_lanes.withdraw(task, step.key)
    end
  end
end

return step_lanes
