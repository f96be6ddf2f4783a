-- Clears up after a task whose record rtq did not delete, as after an eviction. Such a task must
-- not block others, or go unnoticed.
local backlog = require("scheduling.backlog")
local breakers = require("scheduling.breakers")
local counters = require("storage.counters")
local events = require("storage.events")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local limits = require("scheduling.limits")
local reserved_costs = require("scheduling.reserved_costs")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tries = require("storage.tries")

local lost = {}

function lost.clear(id, lane, state)
  for _, need in ipairs(lane.needs) do
    limits.release(need, id)
    breakers.release(need, id)
  end
  for _, try in ipairs(tries.all({ id = id, running_tries = true })) do
    reserved_costs.remove(try)
    for _, need in ipairs(text.words(try.needs)) do
      limits.release(need, try.id)
      breakers.release(need, id)
    end
  end
  tasks.delete_parts(id, nil)
  counters.move(counters.of(lane.queue), state, nil, 1)
  events.emit("record_lost", id, { queue = lane.queue, name = lane.handler })
  backlog.add(id) -- So that its children fail.
end

local function likely_state(index, queue)
  if index == "running" then
    return hashes.get("counts", queue .. " in_progress") and "in_progress" or "claimed"
  end
  return tasks.FINISHED[index] and index or "pending"
end

-- The task that an index entry refers to. A stale entry is removed, and gives nil.
function lost.task_at(index, entry)
  local id, lane = indexes.parse(entry)
  local task = tasks.load(id)
  if task and task.index == index and indexes.entry(id, task) == entry then
    return task
  end
  sorted_sets.remove(indexes.keys[index], entry)
  if not task then
    lost.clear(id, lane, likely_state(index, lane.queue))
  end
end

return lost
