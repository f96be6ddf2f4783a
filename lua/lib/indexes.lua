-- Every task is in exactly one index: a lane while it is ready, else one of these sorted sets.
--
--   blocked, unapproved              by when it began to wait for parents, or for a person
--   gated                            by when it is due
--   running                          by lease deadline, while an attempt is open
--   completed, failed, cancelled     by when it finished
--   kept                             likewise; past retention, but still needed by another task
--
-- An entry is "<serial> <id> <lane>". The serial breaks ties in enqueue order. The lane lets a list
-- filter without reading records, and lets a task whose record was deleted be cleared away.
local lanes = require("lanes")
local ns = require("ns")
local text = require("text")

local indexes = {}

indexes.key = text.memo(function(name)
  return ns.key("index", name)
end)

function indexes.entry(id, serial, lane)
  return string.format("%012x ", serial) .. id .. " " .. lane
end

-- The id and the lane in an entry.
function indexes.parse(entry)
  local id, lane = string.match(entry, "^%x+ ([^ ]+) (.*)$")
  return id, lanes.parse(lane)
end

function indexes.leave(task)
  if task.index then
    redis.call("ZREM", indexes.key(task.index), indexes.entry(task.id, task.serial, task.lane))
    task.index = nil
  elseif task.state == "ready" then
    lanes.remove(lanes.parse(task.lane), task.id)
  end
end

function indexes.enter(task, name, score)
  local entry = indexes.entry(task.id, task.serial, task.lane)
  redis.call("ZADD", indexes.key(name), text.int(score), entry)
  task.index = name
end

function indexes.up_to(name, score, count)
  return redis.call(
    "ZRANGEBYSCORE",
    indexes.key(name),
    "-inf",
    text.int(score),
    "LIMIT",
    "0",
    text.int(count)
  )
end

-- The lowest score in a sorted set, or infinity.
function indexes.earliest(key)
  return tonumber(redis.call("ZRANGE", key, "0", "0", "WITHSCORES")[2]) or math.huge
end

return indexes
