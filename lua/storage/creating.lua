-- The sorted set `creating` lists the tasks that are still creating follow-ups or linking parents.
--
-- That work may still name any stored task as a parent. So a task that expires meanwhile is not
-- erased, but waits in `postponed` until all the work that began before it expired has ended.
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local creating = {}

-- A follow-up takes its origin's ticket, because its parents were named when the origin completed.
function creating.begin(task, origin)
  local ticket = origin and sorted_sets.score("creating", origin.id) or tx.ticket()
  sorted_sets.add("creating", task.id, ticket)
end

function creating.finish(id)
  sorted_sets.remove("creating", id)
end

function creating.oldest(count)
  return sorted_sets.members_up_to("creating", math.huge, count)
end

function creating.any()
  return sorted_sets.first("creating") ~= nil
end

-- Postpone the task's erasure if any task is still creating. Returns whether it was postponed.
function creating.postpone(id)
  if not creating.any() then
    return false
  end
  sorted_sets.add("postponed", id, tx.ticket())
  return true
end

function creating.stop_postponing(id)
  sorted_sets.remove("postponed", id)
end

-- The id of the oldest task whose work postpones this task's erasure, or nil.
function creating.awaited_by(id)
  local oldest, ticket = sorted_sets.first("creating")
  return oldest and ticket < (sorted_sets.score("postponed", id) or 0) and oldest or nil
end

-- The ids of up to `count` postponed tasks that can now be erased.
function creating.unblocked(count)
  local _, oldest = sorted_sets.first("creating")
  return sorted_sets.members_up_to("postponed", oldest, count)
end

return creating
