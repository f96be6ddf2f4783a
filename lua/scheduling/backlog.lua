-- A backlog lists the tasks whose consequences are still to be carried out (see
-- transitions/propagate.lua). A call stores what it cannot finish in its slice, and any worker goes
-- on with it.
--
-- An operator's request has a backlog of its own, so that it waits for no other work. `backlogs`
-- lists the stored backlogs, which get slices in rotation.
local alarm = require("scheduling.alarm")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local backlog = { FLEET = "backlog" }

function backlog.of_request(request)
  return "backlog:" .. request
end

-- The ids that this call has added, in order. The first `popped` of them have been dealt with, and
-- the others are also keys of `queued`. What is left at the commit goes to the fleet's backlog.
local get_recent, read_recent = tx.table(function()
  backlog.store_recent(backlog.FLEET)
end)

-- Have this call carry out a task's consequences, or else store them for a later call.
function backlog.add(id)
  local recent = get_recent()
  recent.queued, recent.popped = recent.queued or {}, recent.popped or 0
  if not recent.queued[id] then
    recent.queued[id], recent[#recent + 1] = true, id
  end
end

function backlog.any_recent()
  local recent = read_recent()
  return #recent > (recent.popped or 0)
end

function backlog.pop_recent()
  if not backlog.any_recent() then
    return nil
  end
  local recent = get_recent()
  local id = recent[recent.popped + 1]
  recent.queued[id], recent.popped = nil, recent.popped + 1
  return id
end

function backlog.store(key, id)
  local ticket = tx.ticket()
  sorted_sets.add(key, id, ticket)
  sorted_sets.add("backlogs", key, ticket)
  alarm.ring_by(tx.now)
end

function backlog.store_recent(key)
  for id in backlog.pop_recent do
    backlog.store(key, id)
  end
end

function backlog.is_empty(key)
  return not sorted_sets.first(key)
end

function backlog.pop_stored(key)
  local id = sorted_sets.first(key)
  if id then
    sorted_sets.remove(key, id)
  end
  if backlog.is_empty(key) then
    sorted_sets.remove("backlogs", key)
  else
    sorted_sets.add("backlogs", key, tx.ticket())
  end
  return id
end

-- The key of the stored backlog that gets the next slice, or nil.
function backlog.next_stored()
  return (sorted_sets.first("backlogs"))
end

function backlog.any()
  return backlog.any_recent() or backlog.next_stored() ~= nil
end

return backlog
