-- Makes trials of held tasks alternate with ordinary tasks at a full limit.
--
-- A held task is in no lane, so it cannot be parked on the limit. Instead its worker stores a
-- request in `trial_turn:<name>`: "<1 if due> <weight> <group> <task id>". The request becomes due
-- once an ordinary task has started, and the limit then keeps room for it.
local digits = require("storage.digits")
local idle = require("scheduling.idle")
local limits = require("scheduling.limits")
local strings = require("storage.strings")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

-- A request expires this long after its worker should have come back to renew it.
local PATIENCE_MS = 3000

local trial_requests = {}

local load = tx.memo(function(name)
  local stored = limits.is_shared(name) and strings.get_expiring("trial_turn", name) or ""
  local due, weight, group, id = string.match(stored, "^(%d) (%d+) ([^ ]+) (.*)$")
  return { is_due = due == "1", weight = weight and weight + 0, group = group, id = id }
end)

local function save(name, request, lifetime_ms)
  local words = { request.is_due and "1" or "0", digits[request.weight], request.group, request.id }
  strings.set_expiring("trial_turn", name, table.concat(words, " "), lifetime_ms)
end

-- Request room for a group's held task. `free_at` is when there will be some, if that is known.
function trial_requests.ask(lane, task, group_id, free_at)
  for _, name in ipairs(lane.needs) do
    if limits.is_shared(name) then
      local request = load(name)
      request.weight, request.group, request.id = limits.weight(task, name), group_id, task.id
      save(name, request, math.max((free_at or 0) - tx.now, 0) + PATIENCE_MS)
    end
  end
end

-- Call this when an ordinary task has started under the limit.
function trial_requests.make_due(name)
  local request = load(name)
  if request.id and not request.is_due then
    request.is_due = true
    save(name, request, math.max(strings.time_left("trial_turn", name) or 0, PATIENCE_MS))
  end
end

-- The request for which the limit keeps room, if any. It has a `weight`, and its task's `id`.
function trial_requests.due(name)
  return tx.newest_held_lane and load(name).is_due and load(name) or nil
end

-- An attempt has freed room in the limit, so wake a worker for a request that is due.
function trial_requests.announce_room(name)
  if trial_requests.due(name) then
    idle.wake(load(name).group, 1)
  end
end

-- A trial of the lane has started. Remove the requests, so that ordinary tasks go next.
function trial_requests.finish(lane)
  for _, name in ipairs(lane.needs) do
    local request = load(name)
    if request.id then
      request.id, request.is_due = nil, false
      strings.delete("trial_turn:" .. name)
      timers.bring_forward("limit " .. name, tx.now)
    end
  end
end

return trial_requests
