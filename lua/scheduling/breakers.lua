-- The states of each resource's circuit breaker. verdicts.lua decides when a breaker changes state,
-- and docs/contributing/breakers.md has the rules.
--
-- A breaker has a record only after an error. It is closed unless the record has a `cause`. It is
-- then open while the marker key `open:<name>` exists, and after that probing.
--
-- One that failures opened holds only the `handlers` that failed. To all others it is closed.
--
-- Resources' breakers that are not closed are listed in `tripped`. They are also in
-- `tripped:<label>`, by when their markers expire, so that metrics can count them without reading
-- each. build_holds.lua lists the breakers of builds.
local counters = require("storage.counters")
local defaults = require("storage.defaults")
local digits = require("storage.digits")
local events = require("storage.events")
local hints = require("storage.hints")
local names = require("storage.names")
local records = require("storage.records")
local resources = require("scheduling.resources")
local sorted_sets = require("storage.sorted_sets")
local strings = require("storage.strings")
local text = require("storage.text")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

-- How long after its last trouble a breaker is forgotten.
local MEMORY_MS = 24 * 3600 * 1000

-- stylua: ignore
local NUMBERS = {
  "opened_at", "cooldown_ms", "probe_at", "cools_at", "held_until", "newcomer_ms", "asked_ms",
}
-- stylua: ignore
local COUNTS = {
  "opened_ticket", "success_ticket", "outages", "offers", "probe_progress", "scattered",
  "failed_after_ms", "bystander_outages", "bystander_progress", "handlers_ticket",
}

local stored = records.of_kind("breaker", {}, NUMBERS, COUNTS)

local breakers = { load = stored.load }

-- No declaration applies to the hold of a build, not even the pattern "*".
local function options_of(name)
  return names.is_build_hold(name) and defaults.resource or resources.options(name)
end

-- Load or create a breaker's record, and keep it for at least `for_ms` plus a day.
function breakers.remember(name, for_ms)
  local forget_at = tx.now + (for_ms or 0) + MEMORY_MS
  sorted_sets.add("troubled", name, math.max(forget_at, sorted_sets.score("troubled", name) or 0))
  return stored.load(name) or stored.new(name)
end

local function unlist(breaker)
  sorted_sets.remove("tripped", breaker.id)
  if breaker.label then
    sorted_sets.remove("tripped:" .. breaker.label, breaker.id)
    breaker.label = nil
  end
end

function breakers.list_as_tripped(breaker, open_until)
  if names.is_build_hold(breaker.id) then
    return
  end
  unlist(breaker)
  breaker.label = counters.label("resource", resources.options(breaker.id).declared_as)
  sorted_sets.add("tripped", breaker.id, breaker.opened_at)
  sorted_sets.add("tripped:" .. breaker.label, breaker.id, open_until)
end

-- Make a tripped breaker's marker expire at `ends_at`. If that time has come, delete the marker.
function breakers.set_marker(breaker, ends_at)
  local name, for_ms = breaker.id, math.max(ends_at - tx.now, 0)
  if for_ms > 0 then
    strings.set_expiring("open", name, digits[breaker.opened_at], for_ms)
  else
    strings.delete("open:" .. name)
  end
  breakers.remember(name, for_ms)
  breakers.list_as_tripped(breaker, tx.now + for_ms)
  timers.set("breaker " .. name, tx.now)
end

-- Let a task probe an open breaker now.
function breakers.end_cooldown(breaker)
  breaker.cools_at = tx.now
  breakers.set_marker(breaker, tx.now)
end

-- Stop calling the resource's probe function (see probe_calls.lua).
function breakers.stop_calls(breaker)
  if breaker.calls_under then
    sorted_sets.remove("probe_calls:" .. breaker.calls_under, breaker.id)
  end
  breaker.calls_under, breaker.call, breaker.call_error = nil, nil, nil
end

local function start_calls(breaker, options)
  breakers.stop_calls(breaker)
  if options.probe_timeout_ms then
    breaker.calls_under = options.declared_as
    sorted_sets.add("probe_calls:" .. options.declared_as, breaker.id, tx.now)
    hints.add("workers", "probe")
  end
end

-- Forget the errors that the breaker has counted in a row.
function breakers.clear_rows(breaker)
  breaker.outages, breaker.outage_sources = nil, nil
  breaker.failure_kind, breaker.failed_tasks, breaker.failure_sources = nil, nil, nil
  breaker.asked_by, breaker.asked_ms, breaker.failed_handlers = nil, nil, nil
end

local function clear_counts(breaker)
  breakers.clear_rows(breaker)
  breaker.scattered, breaker.bystander_outages, breaker.bystander_progress = nil, nil, nil
end

-- Forget the probe, if there was one, and have the lanes parked on the breaker checked again.
local function end_probe(breaker)
  breaker.probe, breaker.probe_at, breaker.probe_progress, breaker.offers = nil, nil, nil, nil
  breaker.probe_step = nil
  timers.set("breaker " .. breaker.id, tx.now)
end

-- A newcomer is a task with no outage or failure counted against it.
function breakers.is_newcomer(task)
  return (task.outages or 0) + (task.failures or 0) == 0
end

-- A task that has met errors before may be their cause. So its failed probe lengthens only
-- `cooldown_ms`, and not `newcomer_ms`, the cooldown for newcomers (see newcomers.lua).
local function lengthen_cooldown(breaker, options, task)
  local factor = breaker.probe_progress > 0 and 1 or 2
  local function lengthened(ms)
    return math.min(ms and ms * factor or options.cooldown_ms, options.max_cooldown_ms)
  end
  local goes_on = breaker.cooldown_ms and breakers.is_newcomer(task)
  breaker.newcomer_ms = lengthened(goes_on and (breaker.newcomer_ms or breaker.cooldown_ms))
  breaker.cooldown_ms = lengthened(breaker.cooldown_ms)
end

-- `cause` is "outage" or "failures <kind>", with the `task` that met the error, or else "operator".
-- `for_ms` replaces the cooldown, and sets `held_until`, before which only a reset ends the
-- opening. If `handlers` is given, the breaker holds only those.
function breakers.open(name, cause, task, for_ms, handlers)
  local options, breaker = options_of(name), breakers.remember(name)
  if task then
    lengthen_cooldown(breaker, options, task)
  end
  breaker.held_until = tx.now + (for_ms or 0)
  for_ms = math.max(for_ms or breaker.cooldown_ms, 1)
  local kind = breaker.cause and "breaker_reopened" or "breaker_opened"
  breaker.cause, breaker.opened_at, breaker.opened_ticket = cause, tx.now, tx.ticket()
  breaker.opened_by = task and task.id
  breaker.handlers, breaker.handlers_ticket = handlers, handlers and breaker.opened_ticket
  breaker.cools_at = tx.now + for_ms
  clear_counts(breaker)
  end_probe(breaker)
  breakers.set_marker(breaker, breaker.cools_at)
  start_calls(breaker, options)
  if breaker.label then
    counters.breaker_opened(breaker.label)
  end
  local details = { cause = cause, for_ms = for_ms, handlers = handlers }
  details.name, details.build, details.task = breaker.handler, breaker.build, breaker.opened_by
  events.emit(kind, name, details)
end

function breakers.close(breaker, why)
  breaker.cause, breaker.cools_at, breaker.held_until = nil, nil, nil
  breaker.asked_by, breaker.asked_ms = nil, nil
  end_probe(breaker)
  strings.delete("open:" .. breaker.id)
  unlist(breaker)
  breakers.stop_calls(breaker)
  local details = { cause = why, name = breaker.handler, build = breaker.build }
  events.emit("breaker_closed", breaker.id, details)
end

-- The handlers that a tripped breaker holds, as words, or nil if it holds all. Release 1.1 does not
-- clear `handlers` when it opens a breaker, so they count only for the opening that set them.
function breakers.held_handlers(breaker)
  return breaker.handlers_ticket == breaker.opened_ticket and breaker.handlers or nil
end

-- Is the breaker open or probing for the tasks of this handler?
function breakers.holds(breaker, handler)
  local handlers = breaker.cause and breakers.held_handlers(breaker)
  return breaker.cause ~= nil and (not handlers or text.has_word(handlers, handler))
end

function breakers.is_any_tripped(resource_names, handler)
  for _, name in ipairs(resource_names) do
    if breakers.state(name, handler) ~= "closed" then
      return true
    end
  end
  return false
end

-- Returns "closed", "open" or "probing"; the breaker's record; and, if it is open, until when. With
-- a `handler`, this is the state for that handler's tasks.
function breakers.state(name, handler)
  local breaker = stored.load(name)
  if not (breaker and breaker.cause) or handler and not breakers.holds(breaker, handler) then
    return "closed", breaker
  end
  local left_ms = strings.time_left("open", name)
  if left_ms then
    return "open", breaker, tx.now + left_ms + 1
  end
  return "probing", breaker
end

-- The time at which a probe that is still running closes its breaker. If failures opened that, a
-- probe with no progress must also outlast the failed attempts, or it may be about to fail too.
local function probe_passes_at(breaker)
  local options = options_of(breaker.id)
  local wait_ms = breaker.cooldown_ms or options.cooldown_ms
  if breaker.probe_progress == 0 and string.find(breaker.cause, "^failures") then
    local outlasting_ms = math.ceil(breaker.failed_after_ms * 1.25)
    wait_ms = math.max(wait_ms, math.min(outlasting_ms, options.max_cooldown_ms))
  end
  return breaker.probe_at + wait_ms
end

-- The probe is the task's attempt, or else its step with the key `step`.
function breakers.begin_probe(name, task, step)
  local breaker = breakers.remember(name, task.timeout_ms)
  breaker.probe, breaker.probe_at, breaker.offers = task.id, tx.now, nil
  breaker.probe_step = step
end

-- An attempt has sent a heartbeat. If it is the probe and has run long enough, close the breaker;
-- if not yet, return when it will have. So a dead probe never closes a breaker.
function breakers.probe_alive(name, id)
  local breaker = stored.load(name)
  local passes_at = breaker and breaker.probe == id and probe_passes_at(breaker)
  if passes_at and passes_at <= tx.now then
    breakers.close(breaker, "the probe met no outage")
  elseif passes_at then
    return passes_at
  end
end

-- An attempt, or its `step`, has ended. If that probed and decided nothing, another may probe.
function breakers.release(name, id, step)
  local breaker = stored.load(name)
  if breaker and breaker.probe == id and (not step or breaker.probe_step == step) then
    end_probe(breaker)
  end
end

function breakers.reset(name)
  local breaker = stored.load(name)
  if breaker then
    if breaker.cause then
      breakers.close(breaker, "an operator reset it")
    end
    clear_counts(breaker)
    breaker.cooldown_ms = nil
  end
end

-- Delete a slice of the breakers that nothing has touched for a day. Returns whether more are due.
function breakers.forget_idle()
  local due = sorted_sets.members_up_to("troubled", tx.now, tx.SLICE)
  for _, name in ipairs(due) do
    local state, breaker = breakers.state(name)
    if state ~= "closed" and timers.any_parked("breaker " .. name) then
      breakers.remember(name)
    else
      unlist(breaker or { id = name })
      breakers.stop_calls(breaker or {})
      stored.delete(name)
      sorted_sets.remove("troubled", name)
    end
  end
  return #due == tx.SLICE
end

return breakers
