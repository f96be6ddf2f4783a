-- The circuit breaker of each resource. docs/breakers.md has the rules.
--
-- A breaker has a record only after trouble. It is closed while the record has no `cause`, open
-- while the marker key stands, and probing from then until a verdict.
local counters = require("counters")
local events = require("events")
local lanes = require("lanes")
local ns = require("ns")
local records = require("records")
local resources = require("resources")
local text = require("text")

-- How long after its last trouble a breaker is forgotten.
local MEMORY_MS = 24 * 3600 * 1000
local TROUBLED, TRIPPED = ns.key("troubled"), ns.key("tripped")

-- stylua: ignore
local stored = records.family("breaker", {
  opened_at = true, opened_ticket = true, success_ticket = true, cooldown_ms = true,
  probe_at = true, outages = true, offers = true,
}, { opened_ticket = 0, success_ticket = 0, outages = 0, offers = 0 })

local breakers = { load = stored.load }

local function troubled(name, for_ms)
  redis.call("ZADD", TROUBLED, "GT", ns.now + (for_ms or 0) + MEMORY_MS, name)
  return stored.load(name) or stored.new(name)
end

local function clear_counts(breaker)
  breaker.outages, breaker.failure_kind, breaker.failed_tasks = nil, nil, nil
end

-- Whatever the breaker was waiting for is over, so parked lanes get another look.
local function end_probe(breaker)
  breaker.probe, breaker.probe_at, breaker.offers = nil, nil, nil
  lanes.set_timer("breaker " .. breaker.id, ns.now)
end

-- `cause` is "outage", "operator", or "failures <kind>".
local function open(name, cause, for_ms)
  local options, breaker = resources.options(name), troubled(name, for_ms)
  if cause ~= "operator" then
    local doubled = breaker.cooldown_ms and breaker.cooldown_ms * 2
    breaker.cooldown_ms = math.min(doubled or options.cooldown_ms, options.max_cooldown_ms)
  end
  for_ms = math.max(for_ms or breaker.cooldown_ms, 1)
  local kind = breaker.cause and "breaker_reopened" or "breaker_opened"
  breaker.cause, breaker.opened_at, breaker.opened_ticket = cause, ns.now, ns.ticket()
  clear_counts(breaker)
  end_probe(breaker)
  redis.call("SET", ns.key("open", name), ns.now, "PX", for_ms)
  redis.call("ZADD", TRIPPED, ns.now, name)
  counters.resource(options.label, "openings")
  events.emit(kind, name, { cause = cause, for_ms = for_ms })
end

local function close(breaker, why)
  breaker.cause = nil
  end_probe(breaker)
  redis.call("DEL", ns.key("open", breaker.id))
  redis.call("ZREM", TRIPPED, breaker.id)
  events.emit("breaker_closed", breaker.id, { cause = why })
end

-- Does the breaker listen to this attempt? Not if it began before the breaker last opened.
local function hears(breaker, task)
  if breaker.cause then
    return breaker.probe == task.id
  end
  return task.claim_ticket > breaker.opened_ticket
end

-- "closed", "open" or "probing"; then the breaker's record; then, if open, until when.
function breakers.state(name)
  local breaker = stored.load(name)
  if not (breaker and breaker.cause) then
    return "closed", breaker
  end
  local left_ms = redis.call("PTTL", ns.key("open", name))
  if left_ms >= 0 then
    return "open", breaker, ns.now + left_ms + 1
  end
  return "probing", breaker
end

-- When a probe that is still running closes its breaker, if it ever does.
local function patience_ends(breaker)
  if not string.find(breaker.cause, "^failures") then
    return breaker.probe_at + (breaker.cooldown_ms or resources.options(breaker.id).cooldown_ms)
  end
end

function breakers.begin_probe(name, task)
  local breaker = troubled(name, task.timeout_ms)
  breaker.probe, breaker.probe_at, breaker.offers = task.id, ns.now, nil
end

-- The attempt is alive. Only this closes a breaker on time alone, so a dead probe never does.
-- Returns when it is worth saying so again.
function breakers.alive(name, id)
  local breaker = stored.load(name)
  local ends = breaker and breaker.probe == id and patience_ends(breaker)
  if ends and ends <= ns.now then
    close(breaker, "the probe met no outage")
  elseif ends then
    return ends
  end
end

function breakers.healthy(name, task)
  local breaker = stored.load(name)
  if not breaker then
    return
  end
  if hears(breaker, task) then
    clear_counts(breaker)
    if breaker.cause then
      close(breaker, "the probe succeeded")
    end
  end
  breaker.cooldown_ms = breaker.cause and resources.options(name).cooldown_ms
end

function breakers.success(name, task)
  local breaker = stored.load(name)
  if breaker then
    breakers.healthy(name, task)
    breaker.success_ticket = ns.ticket()
  end
end

-- Has the resource worked for others, without opening, since this task last blamed it?
function breakers.exonerated(name, task)
  local breaker = stored.load(name)
  return breaker
    and task.blamed
    and text.has_word(task.blamed, name)
    and not breaker.cause
    and breaker.opened_ticket < task.outage_claim_ticket
    and breaker.success_ticket > task.outage_ticket
end

function breakers.outage(name, task, retry_after_ms)
  local breaker, threshold = troubled(name), resources.options(name).threshold
  if not hears(breaker, task) then
    return
  end
  breaker.outages = breaker.outages + 1
  if breaker.cause or retry_after_ms or (threshold > 0 and breaker.outages >= threshold) then
    open(name, "outage", retry_after_ms)
  end
end

-- An unclassified failure. `kind` is the exception's type, or "timeout".
function breakers.failure(name, task, kind)
  local threshold = resources.options(name).threshold
  if threshold == 0 then
    return
  end
  local breaker, cause = troubled(name), "failures " .. kind
  if not hears(breaker, task) then
    return
  elseif breaker.cause then
    if breaker.cause == cause then
      open(name, cause)
    end
    return
  end
  if breaker.failure_kind ~= kind then
    breaker.failure_kind, breaker.failed_tasks = kind, task.id
  elseif not text.has_word(breaker.failed_tasks, task.id) then
    breaker.failed_tasks = breaker.failed_tasks .. " " .. task.id
  end
  if #text.words(breaker.failed_tasks) >= threshold then
    open(name, cause)
  end
end

-- The attempt is over. If it was the probe and settled nothing, the next task probes.
function breakers.release(name, id)
  local breaker = stored.load(name)
  if breaker and breaker.probe == id then
    end_probe(breaker)
  end
end

function breakers.force_open(name, for_ms)
  open(name, "operator", for_ms)
end

function breakers.reset(name)
  local breaker = stored.load(name)
  if breaker then
    if breaker.cause then
      close(breaker, "an operator reset it")
    end
    clear_counts(breaker)
    breaker.cooldown_ms = nil
  end
end

-- Drop breakers that nothing has touched for a day. Returns whether more may be due.
function breakers.forget_idle()
  local names = redis.call("ZRANGEBYSCORE", TROUBLED, "-inf", ns.now, "LIMIT", 0, ns.STEP)
  for _, name in ipairs(names) do
    if breakers.state(name) ~= "closed" and lanes.any_parked("breaker " .. name) then
      troubled(name)
    else
      stored.delete(name)
      redis.call("ZREM", TROUBLED, name)
      redis.call("ZREM", TRIPPED, name)
    end
  end
  return #names == ns.STEP
end

return breakers
