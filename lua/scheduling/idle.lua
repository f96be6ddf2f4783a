-- Wakes idle workers: about one for each new task that they can run.
--
-- `idle:<group>` has the workers with a free slot and nothing to claim, longest idle first.
-- `idle_groups` lists the groups that may have such workers.
local build_holds = require("scheduling.build_holds")
local flags = require("storage.flags")
local groups = require("storage.groups")
local hints = require("storage.hints")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local idle = {}

-- Wake up to `count` of a group's idle workers. Returns how many of `count` could not be woken.
function idle.wake(group_id, count)
  local key = "idle:" .. group_id
  for _ = 1, tx.SLICE do
    local worker_id = count > 0 and sorted_sets.first(key)
    if not worker_id then
      break
    end
    sorted_sets.remove(key, worker_id)
    count = count - (hints.publish("worker:" .. worker_id, "work") and 1 or 0)
  end
  if not sorted_sets.first(key) then
    sets.remove("idle_groups", group_id)
    flags.set("any_idle", sets.count("idle_groups") > 0)
  end
  return count
end

function idle.groups()
  local found = {}
  for _, id in ipairs(tx.any_idle and sets.members("idle_groups") or {}) do
    found[#found + 1] = groups.by_id[id]
  end
  return found
end

function idle.any_for(route)
  for _, group in ipairs(idle.groups()) do
    if build_holds.may_serve(group, route) and sorted_sets.first("idle:" .. group.id) then
      return true
    end
  end
  return false
end

function idle.enter(group_id, worker_id)
  sorted_sets.add("idle:" .. group_id, worker_id, tx.now)
  sets.add("idle_groups", group_id)
  flags.set("any_idle", true)
end

-- A worker is no longer idle. `hand_over` wakes a peer, for any task that this one did not take.
function idle.leave(group_id, worker_id, hand_over)
  sorted_sets.remove("idle:" .. group_id, worker_id)
  idle.wake(group_id, hand_over and 1 or 0)
end

local function wake_for(offers, group)
  for route, count in next, offers do
    if build_holds.may_serve(group, route) then
      local unmet = idle.wake(group.id, math.max(count, 1))
      offers[route] = unmet > 0 and unmet or nil
      if unmet > 0 then
        return -- Nobody in the group is idle any more.
      end
    end
  end
end

local get_offers = tx.table(function(offers)
  for _, group in ipairs(idle.groups()) do
    wake_for(offers, group)
  end
end)

-- At the commit, wake a worker for each of `count` new tasks in a route. A count of 0 wakes one,
-- for tasks that were there before.
function idle.offer(route, count)
  if tx.any_idle then
    local offers = get_offers()
    offers[route] = (offers[route] or 0) + count
  end
end

return idle
