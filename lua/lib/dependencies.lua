-- Parents and children. A child has three keys: `parents` (all, in order), `awaited` (those that it
-- still waits for) and `broken` (those that fail it). A parent has `children`, and stays stored
-- while that exists.
--
-- A child is always judged by its parent's present state, never by the change. So a fan-out can be
-- cut into steps, or restarted by a retry, without anything being counted twice.
local backlog = require("backlog")
local ns = require("ns")
local states = require("states")
local tasks = require("tasks")

local dependencies = {}

-- A call that met a held unique key stands for the holder.
function dependencies.find_parent(id)
  local parent = tasks.find(id)
  if parent then
    return parent
  end
  local holder = redis.call("GET", ns.key("alias", id))
  return holder and tasks.find(holder) or nil
end

local function note_parent(child, parent_id, parent)
  local state = parent and parent.state or "failed"
  local awaited, broken = ns.key("awaited", child.id), ns.key("broken", child.id)
  local ended = tasks.FINISHED[state]
  local satisfied = state == "completed" or (ended and child.on_parent_failure == "run")
  redis.call(satisfied and "SREM" or "SADD", awaited, parent_id)
  if ended and not satisfied then
    redis.call("SADD", broken, parent_id)
    child.failed_parent = child.failed_parent or parent_id
  elseif child.failed_parent then
    redis.call("SREM", broken, parent_id)
    if child.failed_parent == parent_id then
      child.failed_parent = redis.call("SRANDMEMBER", broken) or nil
    end
  end
end

local function stop_awaiting_if_free(child)
  if not child.link_from and redis.call("EXISTS", ns.key("awaited", child.id)) == 0 then
    child.awaiting = nil
  end
end

-- Before a retry: a parent that fails the child may have been retried by this same script, and one
-- whose record is gone can never complete, so the child is to do without it.
function dependencies.reconsider(child)
  for _ = 1, ns.STEP do
    local id = child.failed_parent
    if not id then
      return
    end
    note_parent(child, id, tasks.load(id) or { state = "completed" })
    if child.failed_parent == id then
      return
    end
    stop_awaiting_if_free(child)
  end
end

function dependencies.root_cause(child)
  local parent = tasks.load(child.failed_parent)
  return parent and parent.reason == "dependency_failed" and parent.cause or child.failed_parent
end

local function judge(child)
  if child.failed_parent then
    local cause = dependencies.root_cause(child)
    if child.state == "pending" then
      states.finish(child, "failed", "dependency_failed", cause)
    elseif child.reason == "dependency_failed" and child.cause ~= cause then
      child.cause = cause
      states.notify_children(child)
    end
    return
  end
  stop_awaiting_if_free(child)
  if child.reason == "dependency_failed" then
    if child.unique and states.holder(child.unique) then
      child.cause = nil -- No parent is to blame any more. It is left for an operator to retry.
    else
      states.revive(child)
    end
  elseif child.state == "pending" and not child.awaiting then
    states.replace(child)
  end
end

local function link(child, name, position)
  local parent = dependencies.find_parent(name)
  local parent_id = parent and parent.id or name
  if parent then
    parent.has_children = "1"
    redis.call("ZADD", ns.key("children", parent_id), child.serial, child.id)
  end
  redis.call("ZADD", ns.key("parents", child.id), position, parent_id)
  note_parent(child, parent_id, parent)
  ns.effort = ns.effort + 1
end

-- Link the parents named in `names`, which begins at `child.link_from` of the whole list, until
-- the effort reaches `limit`. Returns whether all of `names` are linked.
local function link_names(child, names, limit)
  for name in string.gmatch(names, "([^ ]+) ") do
    if ns.effort >= limit then
      return false
    end
    link(child, name, child.link_from)
    child.link_from = child.link_from + #name + 1
  end
  return true
end

-- Give a new task its parents. A long list is stored, and linked in steps.
function dependencies.begin(child, after, limit)
  child.link_from = 0
  if link_names(child, after .. " ", limit) then
    child.link_from = nil
  else
    redis.call("SET", ns.key("unlinked", child.id), after .. " ")
    backlog.add(child.id)
  end
  judge(child)
end

-- Each of the next three does a step of its work, and returns whether all of it is done.

function dependencies.link_rest(child, limit)
  local key, from = ns.key("unlinked", child.id), child.link_from
  link_names(child, redis.call("GETRANGE", key, from, from + 16384), limit)
  if child.link_from >= redis.call("STRLEN", key) then
    child.link_from = nil
    redis.call("DEL", key)
  end
  judge(child)
  return not child.link_from
end

-- `parent` is nil if its record was lost.
function dependencies.notify(parent_id, parent, limit)
  local key, count = ns.key("children", parent_id), math.max(limit - ns.effort, 1)
  local from = parent and parent.notify_from or 0
  local found = redis.call("ZRANGEBYSCORE", key, from, "+inf", "WITHSCORES", "LIMIT", 0, count)
  for i = 1, #found, 2 do
    local child = tasks.find(found[i])
    if child and child.awaiting then
      note_parent(child, parent_id, parent)
      judge(child)
    end
    if not (child and parent) then
      redis.call("ZREM", key, found[i])
    end
    ns.effort = ns.effort + 1
  end
  local done = #found < 2 * count
  if parent then
    parent.notify_from = not done and tonumber(found[#found]) + 1 or nil
  end
  return done
end

-- The child needs its parents no longer.
function dependencies.release(child, limit)
  local from, count = child.release_from or 0, math.max(limit - ns.effort, 1)
  local parents = redis.call("ZRANGE", ns.key("parents", child.id), from, from + count - 1)
  for _, id in ipairs(parents) do
    redis.call("ZREM", ns.key("children", id), child.id)
    local parent = tasks.load(id)
    if parent and parent.expired then
      backlog.add(id)
    end
    ns.effort = ns.effort + 1
  end
  local done = #parents < count
  child.release_from = not done and from + count or nil
  return done
end

return dependencies
