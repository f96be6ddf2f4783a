-- Remove what an erased tenant has left outside its tasks. rtq/_store/traces.py finds it.
--
-- Arguments: for each trace, a verb from `VERBS` and its two arguments
-- Reply: "ok"
local breakers = require("scheduling.breakers")
local dropped = require("storage.dropped")
local entry_point = require("entry_point")
local hashes = require("storage.hashes")
local receipts = require("storage.receipts")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local steps = require("storage.steps")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

local VERBS = {}

-- Remember a schedule or a sequence that is about to be deleted (see erase_tasks.lua).
function VERBS.note(tenant, name)
  sets.add("erased:" .. tenant, name)
end

-- The id of a task that was dropped. Another tenant may have taken it since it was found.
function VERBS.dropped(tenant, id)
  if dropped.tenant_of(id) == tenant then
    VERBS.note(tenant, "task " .. id)
    dropped.forget(id)
  end
end

function VERBS.key(key)
  strings.delete(key)
end

function VERBS.event(id)
  tx.send("XDEL", tx.prefix .. "events", id)
  tx.delete("events_copy") -- Another erasure's copy may have the event; see rewrite_events.lua.
end

-- The receipt itself stays, or the outbox could enqueue the erased task again.
function VERBS.receipt(key)
  local left_ms = strings.time_left("receipt", key)
  if left_ms then
    strings.set_expiring("receipt", key, receipts.ERASED, math.max(left_ms, 1))
  end
end

-- `member` begins with the id of a task that has waited for another.
function VERBS.waiter(key, member)
  if not tasks.exists(string.match(member, "^[^ ]+")) then
    sorted_sets.remove(key, member)
  end
end

-- Another task's wait has a copy of an erased task's result or error. Make it an open wait again,
-- so that a replay finds the task gone, and never takes a wrong value.
function VERBS.copy(id, key)
  local task = tasks.load(id)
  local step = task and steps.load(task, key)
  if step and step.kind == "result" then
    step.value, step.ended_at, step.failed, step.after = "", nil, nil, nil
    steps.amend(task, step)
  end
end

-- A breaker that others use has counted the tenant's errors.
function VERBS.errors(name)
  local breaker = breakers.load(name)
  if breaker then
    breakers.clear_rows(breaker)
    breaker.opened_by = nil
  end
end

-- A breaker is named for the tenant.
function VERBS.breaker(name)
  breakers.reset(name)
  timers.set("breaker " .. name, tx.now)
  sorted_sets.add("troubled", name, 0)
  breakers.forget_idle()
end

-- A metric's label is named for the tenant.
function VERBS.label(name)
  sets.remove("labels:resource", name)
  hashes.set("metrics", name .. " openings", nil)
end

return entry_point.write(function(args)
  for at = 1, #args, 3 do
    VERBS[args[at]](args[at + 1], args[at + 2])
  end
  return "ok"
end)
