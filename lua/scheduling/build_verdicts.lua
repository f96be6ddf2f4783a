-- Holds a build for a handler whose tasks keep failing on it, and ends that hold.
--
-- A worker adds its `app` and `build` to a report only until the handler first succeeds there (see
-- rtq/_maintenance/track_record.py). So a build that works costs nothing here.
--
-- The sorted set `proven` has the name of each hold that can never open, because the handler has
-- completed or suspended on that build. They are in order of when a worker last reported that.
local breakers = require("scheduling.breakers")
local build_holds = require("scheduling.build_holds")
local digits = require("storage.digits")
local groups = require("storage.groups")
local idle = require("scheduling.idle")
local names = require("storage.names")
local narrower = require("scheduling.narrower")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")

local MAX_PROVEN = 10000
-- How many types of error a breaker counts at once. A further type replaces the oldest.
local MAX_KINDS = 16

local build_verdicts = {}

-- Stop counting failures, of every type but the last `keep`.
local function forget_kinds(breaker, keep)
  local kinds = text.words(breaker.kinds)
  while #kinds > keep do
    local kind = table.remove(kinds, 1)
    breaker["failed:" .. kind], breaker["sources:" .. kind] = nil, nil
  end
  breaker.kinds = kinds[1] and table.concat(kinds, " ")
end

-- Call this when a hold's breaker has been closed or reset. It wakes the workers of that build.
function build_verdicts.release(breaker)
  forget_kinds(breaker, 0)
  build_holds.list(breaker, false)
  for _, group in ipairs(idle.groups()) do
    if group.build == breaker.build and group.has_handler[breaker.handler] then
      idle.wake(group.id, tx.SLICE)
    end
  end
end

-- An attempt has completed or suspended. It need not be the probe.
function build_verdicts.success(lane, report)
  local name = build_holds.name(report, lane.handler)
  if not sorted_sets.score("proven", name) and tx.read("ZCARD", "proven") >= MAX_PROVEN then
    sorted_sets.remove("proven", (sorted_sets.first("proven")))
  end
  sorted_sets.add("proven", name, tx.now)
  local breaker = breakers.load(name)
  if breaker and breaker.handler then
    if breaker.cause then
      breakers.close(breaker, "a task succeeded")
    end
    build_verdicts.release(breaker)
  end
end

-- An attempt has sent a heartbeat. A probe that runs for long enough ends the hold, as for any
-- breaker. If this is a probe that has yet to, returns when it will have.
function build_verdicts.probe_alive(group, id, lane)
  local blocker, breaker = build_holds.blocker(group, lane.handler)
  if blocker and not blocker.ends_at then
    local passes_at = breakers.probe_alive(breaker.id, id)
    if not breaker.cause then
      build_verdicts.release(breaker)
    end
    return passes_at
  end
end

-- Count a task's failure with others of its type. Returns whether the build should be held.
local function count(breaker, task, kind, narrow_names, hold_after)
  kind = string.gsub(kind, " ", "_")
  breaker.kinds = text.with_word(breaker.kinds, kind)
  forget_kinds(breaker, MAX_KINDS)
  local failed = breaker["failed:" .. kind]
  if #text.words(failed) < hold_after then
    failed = text.with_word(failed, digits[task.serial])
  end
  local sources, is_to_blame = narrower.add_source(breaker["sources:" .. kind], narrow_names)
  breaker["failed:" .. kind], breaker["sources:" .. kind] = failed, sources
  return is_to_blame and #text.words(failed) >= hold_after
end

-- The name of the hold that this report's failure could open. Nil if there can be none.
local function hold_at_stake(lane, report)
  local counts = report.hold_after and (report.step_gave_up or not report.fatal)
  local name = counts and build_holds.name(report, lane.handler)
  return name and not sorted_sets.score("proven", name) and name or nil
end

-- An attempt has failed. A timeout, a stall and a crash each count as a type of error.
function build_verdicts.failure(task, report)
  local lane, claim = names.lanes[task.lane], tokens.claim_of(task)
  local name = hold_at_stake(lane, report)
  local narrow_names = name and narrower.among(lane.needs)
  if not name or breakers.is_any_tripped(narrow_names, lane.handler) then
    return
  end
  local breaker, kind = breakers.remember(name), report.kind or report.error_type or report.outcome
  breaker.app, breaker.build, breaker.handler = report.app, report.build, lane.handler
  local is_probe = breaker.cause and breaker.probe == task.id
  if is_probe or not breaker.cause and claim.ticket > breaker.opened_ticket then
    breaker.failed_after_ms = math.max(breaker.failed_after_ms, tx.now - claim.at)
    if is_probe or count(breaker, task, kind, narrow_names, report.hold_after + 0) then
      forget_kinds(breaker, 0)
      breakers.open(name, "failures " .. kind, task)
      build_holds.list(breaker, true)
    end
  end
end

-- Is this failure more likely the build's fault than a resource's? It is if the handler has never
-- worked on this build, while another live build has no failures of it. Blaming the resource would
-- then stop that other build too.
function build_verdicts.is_suspect(task, report)
  local lane = names.lanes[task.lane]
  for _, group in ipairs(hold_at_stake(lane, report) and groups.live() or {}) do
    if group.build ~= report.build and groups.serves(group, lane.route) then
      local other = group.app and breakers.load(build_holds.name(group, lane.handler))
      if not (other and (other.cause or other.kinds)) then
        return true
      end
    end
  end
  return false
end

local function holds_any_of(breaker, handlers)
  for _, handler in ipairs(text.words(breakers.held_handlers(breaker))) do
    if text.has_word(handlers, handler) then
      return true
    end
  end
  return false
end

-- The first worker of a group is joining. If its build is new, it may have the fix for failures
-- that opened a resource's breaker. So among the first slice of those, each may be probed now.
function build_verdicts.welcome(maker, handlers)
  for _, name in ipairs(sorted_sets.members_up_to("tripped", math.huge, tx.SLICE)) do
    local state, breaker = breakers.state(name)
    local is_new = state == "open" and breaker.failed_build ~= maker.build
    if is_new and not (breaker.call or breaker.call_error) and holds_any_of(breaker, handlers) then
      breakers.end_cooldown(breaker)
    end
  end
end

return build_verdicts
