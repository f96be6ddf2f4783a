-- A parent has finished or been revived, so its children become ready, fail, or are revived too.
--
-- A child has three keys: `parents` (all, in order), `awaited` (those that it still waits for) and
-- `broken` (those that fail it). A parent has `children`, and stays stored while that exists.
--
-- A child is always judged by its parent's present state, never by what changed. So a fan-out can
-- be cut into slices, or restarted by a retry, and nothing is counted twice.
local finish = require("transitions.finish")
local readiness = require("scheduling.readiness")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")
local walk = require("storage.walk")

local release_dependants = {}

-- A debounced task only queues behind the last task of its key, and does not depend on that task.
local function is_abandoned_with(child, parent)
  return parent and parent.abandoned and not (child.debounce_ms and parent.unique)
end

-- Record in the child what state a parent is in. A parent whose record is gone has failed.
function release_dependants.note_parent(child, parent_id, parent)
  if is_abandoned_with(child, parent) then
    finish.abandon(child)
  end
  local state = parent and parent.state or "failed"
  local awaited, broken = "awaited:" .. child.id, "broken:" .. child.id
  local is_too_soon = child.debounce_ms and parent and parent.awaits_rest -- See debounce.lua.
  local ended = tasks.FINISHED[state] and not is_too_soon
  local satisfied = state == "completed" or (ended and child.on_parent_failure == "run")
  if satisfied then
    sets.remove(awaited, parent_id)
  else
    sets.add(awaited, parent_id)
  end
  if ended and not satisfied then
    sets.add(broken, parent_id)
    child.failed_parent = child.failed_parent or parent_id
  elseif child.failed_parent then
    sets.remove(broken, parent_id)
    if child.failed_parent == parent_id then
      child.failed_parent = sets.any(broken)
    end
  end
end

function release_dependants.stop_awaiting_if_free(child)
  if not (child.link_from or child.recheck_from) and sets.count("awaited:" .. child.id) == 0 then
    child.awaiting = nil
  end
end

function release_dependants.root_cause(child)
  local parent = tasks.load(child.failed_parent)
  return parent and parent.reason == "dependency_failed" and parent.cause or child.failed_parent
end

-- Fail, revive or release the child, according to the parents noted so far.
function release_dependants.judge(child)
  if child.spawner then -- Its parent may be a sibling that their spawner's end cancelled first.
    finish.cancel_with_spawner(child)
  end
  if child.failed_parent then
    local cause = release_dependants.root_cause(child)
    if child.state == "pending" then
      finish.as(child, "failed", "dependency_failed", cause)
    elseif child.reason == "dependency_failed" and child.cause ~= cause then
      child.cause = cause
      finish.notify_children(child)
    end
    return
  end
  release_dependants.stop_awaiting_if_free(child)
  if child.reason == "dependency_failed" then
    if tasks.unique_rival(child) then
      child.cause = nil -- No parent is to blame any more. It is left for an operator to retry.
    else
      finish.revive(child)
    end
  elseif child.state == "pending" and not child.awaiting then
    readiness.update(child)
  end
end

-- Like `note_parent`, for a child that is retried. A parent whose record is gone can never
-- complete, so the child goes on without it.
function release_dependants.note_parent_anew(child, id)
  release_dependants.note_parent(child, id, tasks.load(id) or { state = "completed" })
end

-- Check a revived child's parents until the work done reaches `limit`. Returns whether all are.
function release_dependants.recheck(child, limit)
  local note = release_dependants.note_parent_anew
  child.recheck_from = walk("parents:" .. child.id, child.recheck_from, limit, note, child)
  release_dependants.judge(child)
  return not child.recheck_from
end

-- Judge a slice of a parent's children, until the work done reaches `limit`. Returns whether all
-- are judged. `parent` is nil if its record was lost.
function release_dependants.advance(parent_id, parent, limit)
  local key, count = "children:" .. parent_id, tx.room(limit)
  local children = sorted_sets.range(key, parent and parent.notify_from, count)
  for i = 1, #children, 2 do
    local child = tasks.find(children[i])
    if child and child.awaiting then
      release_dependants.note_parent(child, parent_id, parent)
      release_dependants.judge(child)
    elseif child and is_abandoned_with(child, parent) then
      finish.abandon(child)
    elseif parent and parent.state ~= "failed" and parent.state ~= "cancelled" then
      finish.revive_spawner(child, parent) -- The "child" may be a spawner (see `keep_found`).
    end
    if not (child and parent) then
      sorted_sets.remove(key, children[i])
    end
  end
  tx.work_done = tx.work_done + #children / 2
  local done = #children < 2 * count
  if parent then
    parent.notify_from = not done and children[#children] + 1 or nil
  end
  return done
end

return release_dependants
