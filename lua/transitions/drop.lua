-- A task with `keep=False` has completed. Erase it as soon as nothing needs it.
--
-- A task that another task needs is erased when that need ends (see erase.lua). One that a reader
-- or a run needs lingers for five minutes, and retention.lua then ends its retention.
local counters = require("storage.counters")
local dropped = require("storage.dropped")
local erase = require("transitions.erase")
local sorted_sets = require("storage.sorted_sets")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local drop = {}

-- Most such tasks have only a record and arguments, and nothing needs them. Erase one of those in
-- place of storing its completion. `task` is peeked. Returns whether it was erased.
function drop.if_plain(id, task, sums)
  local is_needed = task.holding or task.has_children or task.has_waiters or task.followed
  if is_needed or not tasks.is_plain(task) then
    return false
  end
  dropped.add(id, task)
  counters.move(sums, task.state, nil, 1)
  strings.delete("payload:" .. id)
  tasks.delete(id)
  return true
end

local function linger(task)
  sorted_sets.add(dropped.LINGERING, task.id, tx.now)
end

-- For any other task, once its completion is stored.
function drop.when_free(task)
  if task.run then
    -- A run goes whole, so that a repeated plan finds all of its ids or none. So a task whose id
    -- was given has the usual retention.
    return task.drop == "random" and linger(task)
  end
  dropped.add(task.id, task)
  if task.followed or task.undoes or task.sequence and task.stream_cursor then
    linger(task)
  else
    erase.expire(task)
  end
end

return drop
