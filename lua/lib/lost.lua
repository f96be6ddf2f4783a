-- A record deleted behind rtq's back (by eviction, say) must not block others or go unnoticed.
local backlog = require("backlog")
local breakers = require("breakers")
local counters = require("counters")
local events = require("events")
local indexes = require("indexes")
local limits = require("limits")
local ns = require("ns")
local tasks = require("tasks")

-- Every key that belongs to a task, but for its record, its children and its heartbeat.
-- stylua: ignore
local PARTS = {
  "payload", "result", "history", "notes", "checkpoint", "output", "staged", "parents", "awaited",
  "broken", "unlinked",
}

local lost = {}

function lost.drop_parts(id)
  local keys = {}
  for i, part in ipairs(PARTS) do
    keys[i] = ns.key(part, id)
  end
  redis.call("UNLINK", unpack(keys))
end

function lost.clear(id, lane, state)
  for _, need in ipairs(lane.needs) do
    limits.release(need, id)
    breakers.release(need, id)
  end
  lost.drop_parts(id)
  counters.move(lane.queue, state, nil)
  events.emit("record_lost", id, { queue = lane.queue, name = lane.name })
  backlog.add(id) -- Its children fail.
end

local function likely_state(index, queue)
  if index == "running" then
    local started = redis.call("HEXISTS", ns.key("counts"), queue .. " in_progress") == 1
    return started and "in_progress" or "claimed"
  end
  return tasks.FINISHED[index] and index or "pending"
end

-- The task that an index entry stands for. Without one, the entry is cleared away.
function lost.task_at(index, entry)
  local id, lane = indexes.parse(entry)
  local task = tasks.load(id)
  if task and task.index == index and indexes.entry(id, task.serial, task.lane) == entry then
    return task
  end
  redis.call("ZREM", indexes.key(index), entry)
  if not task then
    lost.clear(id, lane, likely_state(index, lane.queue))
  end
end

return lost
