-- Tasks with consequences still to carry out (see settle.lua). What a script cannot finish in its
-- step is stored, and any worker goes on with it.
local ns = require("ns")

local KEY = ns.key("backlog")

local backlog = {}
local ids, first, marked = {}, 1, {}

function backlog.add(id)
  if not marked[id] then
    marked[id], ids[#ids + 1] = true, id
  end
end

function backlog.pop()
  local id = ids[first]
  if id then
    marked[id], first = nil, first + 1
  end
  return id
end

-- Leave a task for a later call.
function backlog.store(id)
  redis.call("ZADD", KEY, ns.ticket(), id)
  ns.hint("workers", "timer")
end

function backlog.pop_stored()
  return redis.call("ZPOPMIN", KEY)[1]
end

function backlog.peek_stored(count)
  return redis.call("ZRANGE", KEY, 0, count - 1)
end

function backlog.any_recent()
  return ids[first] ~= nil
end

function backlog.any()
  return backlog.any_recent() or redis.call("EXISTS", KEY) == 1
end

function backlog.store_rest()
  for id in backlog.pop do
    backlog.store(id)
  end
end

ns.on_commit(backlog.store_rest)

return backlog
