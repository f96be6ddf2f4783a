-- Counts errors and successes, and opens or closes breakers. See docs/contributing/breakers.md.
--
-- `narrow_names` are the task's other needs that may explain an error (see narrower.lua). Errors
-- are scattered if they come among many calls that work. The breaker then needs twice as many in a
-- row.
local attempt_builds = require("storage.attempt_builds")
local breakers = require("scheduling.breakers")
local names = require("storage.names")
local narrower = require("scheduling.narrower")
local resources = require("scheduling.resources")
local text = require("storage.text")
local timers = require("scheduling.timers")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")

-- If a probe makes progress this many times before an error, that error counts as scattered.
local PROBE_PROGRESS = 5
-- Errors count as scattered once progress has interrupted this many rows of them. Chance alone
-- would soon reach the threshold: if one call in five fails, 5 in a row come every 3,000 calls, but
-- 10 in a row only every 10 million.
local SCATTERED_ROWS = 10
-- Errors come back sooner than answers, so attempts that start together can make a row by chance.
-- Bystanders, the attempts that run on while the breaker is open, reveal that. Errors count as
-- scattered once bystanders have met `BYSTANDER_OUTAGES`, and made progress `BYSTANDER_PROGRESS`
-- times for each.
local BYSTANDER_OUTAGES, BYSTANDER_PROGRESS = 3, 3

local verdicts = {}

local function are_errors_scattered(breaker)
  return breaker.scattered >= SCATTERED_ROWS
    or breaker.bystander_outages >= BYSTANDER_OUTAGES
      and breaker.bystander_progress >= BYSTANDER_PROGRESS * breaker.bystander_outages
end

local function handler_of(task)
  return names.lanes[task.lane].handler
end

-- Is the breaker open or probing for this task? If not, the task meets it as a closed one.
local function holds(breaker, task)
  return breakers.holds(breaker, handler_of(task))
end

-- Does this attempt's outcome count? At a tripped breaker only the probe's does. At a closed one,
-- the attempt must have begun after the breaker last opened.
local function counts(breaker, task)
  if holds(breaker, task) then
    return breaker.probe == task.id
  end
  return tokens.claim_of(task).ticket > breaker.opened_ticket
end

-- Has the attempt reported an outage and gone on without the resource?
local function does_without(task, name)
  return text.has_word(task.doing_without, name)
end

function verdicts.healthy(name, task)
  local breaker = breakers.load(name)
  if not breaker then
    return
  elseif breaker.cause and not holds(breaker, task) then
    return breakers.clear_rows(breaker) -- This says nothing of the handlers that are held.
  end
  if counts(breaker, task) then
    breakers.clear_rows(breaker)
    if breaker.cause then
      breakers.close(breaker, "the probe succeeded")
    end
  end
  breaker.cooldown_ms = breaker.cause and resources.options(name).cooldown_ms
end

function verdicts.success(name, task)
  local breaker = breakers.load(name)
  if breaker and not does_without(task, name) then
    verdicts.healthy(name, task)
    breaker.success_ticket = tx.ticket()
  end
end

function verdicts.progress(name, task)
  local breaker = breakers.load(name)
  if not breaker or does_without(task, name) then
    return
  elseif breaker.cause and not holds(breaker, task) then
    breakers.clear_rows(breaker)
  elseif not breaker.cause then
    if breaker.outages > 0 and breaker.scattered < SCATTERED_ROWS then
      breaker.scattered = breaker.scattered + 1
    end
    breakers.clear_rows(breaker)
    breaker.cooldown_ms = nil
  elseif breaker.probe == task.id then
    breaker.probe_progress = breaker.probe_progress + 1
  else
    breaker.bystander_progress = breaker.bystander_progress + 1
  end
end

-- Has the resource worked for others, without opening, since this task last blamed it?
function verdicts.resource_recovered(name, task)
  local breaker = breakers.load(name)
  return breaker
    and text.has_word(task.blamed, name)
    and not holds(breaker, task)
    and breaker.opened_ticket < task.outage_claim_ticket
    and breaker.success_ticket > task.outage_ticket
end

-- How long a task's Retry-After opens the breaker. The header may concern only that task's request,
-- such as a huge prompt, so alone it counts for one cooldown at most. If the previous header came
-- from another task, the shorter of the two counts in full.
local function opening_ms(breaker, task, retry_after_ms)
  local confirmed_ms = breaker.asked_by ~= task.id and breaker.asked_ms or 0
  return math.min(retry_after_ms, math.max(confirmed_ms, resources.options(breaker.id).cooldown_ms))
end

-- Count one more error in a row. Returns whether the breaker should open.
local function count_outage(breaker, task, narrow_names, has_retry_after)
  local is_scattered = are_errors_scattered(breaker)
  if holds(breaker, task) then
    if has_retry_after or not (is_scattered or breaker.probe_progress >= PROBE_PROGRESS) then
      return true
    end
    breakers.close(breaker, "its errors are scattered")
  end
  local is_to_blame
  breaker.outage_sources, is_to_blame = narrower.add_source(breaker.outage_sources, narrow_names)
  breaker.outages = breaker.outages + 1
  local threshold = resources.options(breaker.id).threshold * (is_scattered and 2 or 1)
  return is_to_blame and (has_retry_after or threshold > 0 and breaker.outages >= threshold)
end

-- Count an outage. `is_fresh` means that the error has only just happened, so it counts even from
-- an old attempt. If the breaker opens for a Retry-After, this returns for how long.
function verdicts.outage(name, task, narrow_names, retry_after_ms, is_fresh)
  local breaker = breakers.remember(name)
  local is_heard = counts(breaker, task) or is_fresh and not holds(breaker, task)
  if holds(breaker, task) and not is_heard then
    breaker.bystander_outages = breaker.bystander_outages + 1
    return
  elseif not is_heard or breakers.is_any_tripped(narrow_names, handler_of(task)) then
    return
  end
  local open_ms
  if count_outage(breaker, task, narrow_names, retry_after_ms ~= nil) then
    open_ms = retry_after_ms and opening_ms(breaker, task, retry_after_ms)
    breakers.open(name, "outage", task, open_ms)
  end
  if retry_after_ms then
    breaker.asked_by, breaker.asked_ms = task.id, retry_after_ms
  end
  return open_ms
end

-- Failures may come from a bug in their handlers, so the breaker holds only those handlers. If it
-- already holds others, the new ones join them, and the cooldown stays as it is.
local function hold_failed_handlers(breaker, task, kind)
  local word, failed = string.gsub(kind, " ", "_"), breaker.failed_handlers
  if breaker.cause then
    breaker.handlers = breaker.handlers .. " " .. failed
    breaker.held_kinds = text.with_word(breaker.held_kinds, word)
    breakers.clear_rows(breaker)
  else
    breakers.open(breaker.id, "failures " .. kind, task, nil, failed)
    breaker.held_kinds = word
    breaker.recheck_to = timers.any_parked("breaker " .. breaker.id) and breaker.opened_ticket
      or nil
  end
end

-- Count a failure that is not a known outage. `kind` is the exception's type, or "timeout".
function verdicts.failure(name, task, narrow_names, kind)
  local threshold = resources.options(name).threshold
  if threshold == 0 then
    return
  end
  local breaker, cause = breakers.remember(name), "failures " .. kind
  if not counts(breaker, task) or breakers.is_any_tripped(narrow_names, handler_of(task)) then
    return
  end
  breaker.failed_build = attempt_builds.of(tokens.claim_of(task))
  local took_ms = tx.now - tokens.claim_of(task).at
  if holds(breaker, task) then
    local handlers = breakers.held_handlers(breaker)
    local is_held_kind = handlers
      and text.has_word(breaker.held_kinds, (string.gsub(kind, " ", "_")))
    if breaker.cause == cause or is_held_kind then
      breaker.failed_after_ms = math.max(breaker.failed_after_ms, took_ms)
      breakers.open(name, cause, task, nil, handlers)
    end
    return
  end
  local failed = breaker.failed_tasks
  if breaker.failure_kind ~= kind then
    failed, breaker.failure_kind = task.id, kind
    breaker.failure_sources, breaker.failed_handlers = nil, nil
    breaker.failed_after_ms = breaker.cause and breaker.failed_after_ms
  elseif not text.has_word(failed, task.id) and #text.words(failed) < threshold then
    failed = failed .. " " .. task.id
  end
  local is_to_blame
  breaker.failure_sources, is_to_blame = narrower.add_source(breaker.failure_sources, narrow_names)
  breaker.failed_tasks, breaker.failed_after_ms = failed, math.max(breaker.failed_after_ms, took_ms)
  breaker.failed_handlers = text.with_word(breaker.failed_handlers, handler_of(task))
  if is_to_blame and #text.words(failed) >= threshold then
    hold_failed_handlers(breaker, task, kind)
  end
end

-- Call `tell(name, narrow_names)` for each of `needs`, the shared ones first. They check whether a
-- narrow one's breaker is tripped, and this same error must not have tripped it yet.
function verdicts.shared_first(needs, narrow_names, tell)
  for _, name in ipairs(needs) do
    if not narrower.is_narrow(name) then
      tell(name, narrow_names)
    end
  end
  for _, name in ipairs(needs) do
    if narrower.is_narrow(name) then
      tell(name, {})
    end
  end
end

return verdicts
