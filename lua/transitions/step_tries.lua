-- A try of a step starts or ends. A try is one call of the step's function. Redis is told of its
-- start only if the step's options ask for something to be checked or taken first.
--
-- Each of `RULES` may have these functions. `terms` and `ending` come from its counterpart in
-- rtq/_replay/step_rules.py, and `try` is as in storage/tries.lua.
--
--   check(task, try, terms, lines)  returns nil to admit the try. Otherwise it returns either
--                                   `refused`, with whatever its counterpart reads, or a wait:
--                                   `waiting_for`, which is a kind of `Wait`, its `subject`, and
--                                   `ends_at`. With a `lane` or an `account`, the step waits in
--                                   line (see scheduling/step_lanes.lua). If it has been in line,
--                                   a fifth argument is what `step_lanes.take_out` returned
--   take(task, try, terms, lines)   every rule has admitted the try. What this sets on `try` is
--                                   stored until the try ends. `lines` would make the step's row
--   describe(try, reply)            adds fields to the reply that lets the try go ahead
--   release(task, try, ending)      the try has ended. `ending.outcome` is "completed", the outcome
--                                   of its error, "cancelled", or "cut_short" if its attempt ended
local flags = require("storage.flags")
local step_cost = require("transitions.step_cost")
local step_guard = require("transitions.step_guard")
local step_lanes = require("scheduling.step_lanes")
local step_needs = require("transitions.step_needs")
local step_once = require("transitions.step_once")
local step_retries = require("transitions.step_retries")
local text = require("storage.text")
local tries = require("storage.tries")
local tx = require("storage.transaction")
local unparking = require("scheduling.unparking")
local waiting_steps = require("storage.waiting_steps")
local waits = require("scheduling.waits")

local RULES = { step_once, step_guard, step_retries, step_cost, step_needs }

-- The end of an attempt releases all its tries in one call, so their number has a bound. Steps
-- inside steps have room beyond it, or they could wait for ever for the steps around them.
local MAX_RUNNING, MAX_RUNNING_INSIDE, ROOM_WAIT_MS = 1000, 2000, 500

local step_tries = {}

local function tell_rules(event, ...)
  for _, rule in ipairs(RULES) do
    if rule[event] then
      rule[event](...)
    end
  end
end

local function first_objection(task, try, terms, lines, waiting)
  local count = (task.running_tries or 0) + (task.waiting_steps or 0)
  if count >= (terms.within and MAX_RUNNING_INSIDE or MAX_RUNNING) then
    return { waiting_for = "sleep", ends_at = tx.now + ROOM_WAIT_MS }
  end
  for _, rule in ipairs(RULES) do
    local objection = rule.check and rule.check(task, try, terms, lines, waiting)
    if objection then
      return objection
    end
  end
end

local function release(task, try, ending)
  tries.remove(task, try)
  tell_rules("release", task, try, ending)
  tx.work_done = tx.work_done + 1
end

local function go_ahead(try)
  local reply = { go = 1 }
  tell_rules("describe", try, reply)
  return reply
end

-- Serve those who are in line now, rather than in some worker's next round.
local function serve_lines()
  if flags.has_rare(flags.STEP_LANES) then
    unparking.review_due()
  end
end

local function wait_in_line(task, try, objection, lines, waiting)
  local is_long = step_lanes.wait(task, try, objection, waiting)
  local terms = { waiting_for = objection.waiting_for, subject = objection.subject }
  terms.frees_at, terms.is_in_line = objection.ends_at, "1"
  waits.add_try(task, try.key, terms, text.fields(lines).name)
  serve_lines()
  if waiting_steps.load(task.id, try.key).woken then
    return {}
  end
  local reply = { waiting_for = terms.waiting_for, line = is_long and "long" or "short" }
  reply.wait_ms = objection.ends_at and math.max(objection.ends_at - tx.now, 0)
  return reply
end

-- The reply has `go`, or `refused`, or `waiting_for` and perhaps `wait_ms`. If it has none of
-- those, the attempt must ask again. For a step in line, `line` says if that is "long" or "short".
function step_tries.start(task, key, lines, terms, is_new)
  local earlier = tries.load(task, key)
  if not is_new then
    return earlier and go_ahead(earlier) or {}
  elseif earlier then -- Release 1.1 ended its attempt, and knew nothing of it.
    release(task, earlier, { outcome = "cut_short" })
  end
  local try = { key = key, id = tries.id_of(task, key), attempt = task.attempt, at = tx.now }
  local waiting = step_lanes.take_out(task, key)
  local objection = first_objection(task, try, terms, lines, waiting)
  if objection and (objection.lane or objection.account) then
    return wait_in_line(task, try, objection, lines, waiting)
  elseif waiting then
    step_lanes.pass_on(waiting)
  end
  if objection and not objection.refused then
    waits.add_try(task, key, objection, text.fields(lines).name)
    local wait_ms = objection.ends_at and math.max(objection.ends_at - tx.now, 0)
    return { waiting_for = objection.waiting_for, wait_ms = wait_ms }
  end
  waits.remove_try(task, key)
  if objection then
    return objection
  end
  tell_rules("take", task, try, terms, lines)
  tries.add(task, try)
  if waiting then
    serve_lines()
  end
  return go_ahead(try)
end

-- `write` has the step's `key` and `fields`, the lines of the `ending`, and any error as `value`.
function step_tries.finish(task, write)
  local key, ending = write.key, text.fields(write.ending)
  local try = tries.load(task, key)
  if try then
    release(task, try, ending)
    serve_lines()
  elseif ending.outcome == "cancelled" then
    waits.remove_try(task, key)
    step_lanes.withdraw(task, key)
  end
  if ending.failures then
    step_retries.count(task, key, write.fields, ending, write.value)
  end
end

-- The attempt has ended while these tries ran. `outcome` is the attempt's. Returns whether any of
-- them had needs.
function step_tries.cut_short(task, outcome)
  local had_needs = false
  for _, try in ipairs(tries.all(task)) do
    had_needs = had_needs or try.needs ~= nil
    release(task, try, { outcome = "cut_short", attempt_outcome = outcome })
  end
  task.running_tries = nil
  return had_needs
end

return step_tries
