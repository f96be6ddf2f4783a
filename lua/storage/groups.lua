-- A group is the workers with the same queues, handlers, build and declaration.
--
-- `groups` lists them. `group:<id>` has the names, and `members:<id>` the workers by deadline.
local cache = require("storage.cache")
local hashes = require("storage.hashes")
local sets = require("storage.sets")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tx = require("storage.transaction")

local groups = {}

-- `groups.by_id[id]` is a group, or nil. The id is a digest of the names, so they can be cached.
groups.by_id = cache(function(id)
  local queues = hashes.get("group:" .. id, "queues")
  if not queues then
    return nil
  end
  local handlers = text.words(hashes.get("group:" .. id, "handlers"))
  local group = { id = id, queues = text.words(queues), handlers = handlers, handler_pages = {} }
  group.queue_positions, group.has_handler = text.positions(group.queues), text.positions(handlers)
  group.handler_count, group.build = #handlers, hashes.get("group:" .. id, "build")
  group.app = hashes.get("group:" .. id, "app")
  for from = 1, #handlers, tx.MAX_VALUES do
    local last = math.min(from + tx.MAX_VALUES - 1, #handlers)
    table.insert(group.handler_pages, { unpack(handlers, from, last) })
  end
  return group
end)

function groups.declare(id, queues, handlers, app, build)
  hashes.set("group:" .. id, "app", app)
  hashes.set("group:" .. id, "build", build)
  hashes.set("group:" .. id, "queues", queues)
  hashes.set("group:" .. id, "handlers", handlers)
  sets.add("groups", id)
end

function groups.renew(id, worker_id, deadline)
  sorted_sets.add("members:" .. id, worker_id, deadline)
end

function groups.leave(id, worker_id)
  sorted_sets.remove("members:" .. id, worker_id)
  if not sorted_sets.first("members:" .. id) then
    hashes.delete("group:" .. id)
    sets.remove("groups", id)
  end
end

-- A worker whose deadline has passed counts until it is reaped, since Redis may have been away.
function groups.has_workers(id)
  return sorted_sets.first("members:" .. id) ~= nil
end

function groups.serves(group, route)
  return group.queue_positions[route.queue] and group.has_handler[route.handler]
end

local all_live = tx.memo(function(key)
  local live = {}
  for _, id in ipairs(sets.members(key)) do
    live[#live + 1] = sorted_sets.range("members:" .. id, tx.now, 1)[1] and groups.by_id[id] or nil
  end
  return live
end)

function groups.live()
  return all_live("groups")
end

function groups.any_serves(route)
  for _, group in ipairs(groups.live()) do
    if groups.serves(group, route) then
      return true
    end
  end
  return false
end

return groups
