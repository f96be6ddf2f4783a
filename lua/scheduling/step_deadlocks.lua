-- Finds a deadlock among steps inside steps. Such a step waits in place, so its task and the steps
-- around it keep their slots meanwhile. Two of them can each wait for a slot that the other keeps.
--
-- A resource is jammed if every holder of its slots is stuck. A holder is a task or a try. It is
-- stuck if a step inside it waits in place for a slot of a jammed resource.
local limits = require("scheduling.limits")
local names = require("storage.names")
local sets = require("storage.sets")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")
local waiting_steps = require("storage.waiting_steps")

-- A search that would read more holders and waiting steps than this finds no deadlock.
local MAX_READS = 256

local step_deadlocks = {}

-- A resource that has no slot for a step in this lane, or nil. `step` has its `weights`.
local function full_resource(lane, step)
  for _, name in ipairs(lane.needs) do
    local has_slot = lane.held["slot:" .. name]
    if limits.reached(name, limits.weight(step, name), 0, has_slot) == "concurrency" then
      return name
    end
  end
end

-- Does the holder keep its slot until the step starts? `key` is nil if the holder is the task.
local function encloses(key, step)
  return step.within and (not key or text.has_word(step.within, key))
end

-- The resource for whose slot a holder is waiting in place, or nil.
local function awaited_by(search, task, key)
  if not (task and task.waiting_steps) or task.revoked then
    return nil
  end
  search.reads_left = search.reads_left - task.waiting_steps
  for _, step in ipairs(search.reads_left >= 0 and waiting_steps.all(task) or {}) do
    local name = encloses(key, step) and full_resource(names.lanes[step.lane], step)
    if name then
      return name
    end
  end
end

local function is_jammed(search, name)
  if search.met[name] then
    return true -- If it has a holder that is not stuck, the visit that met it returns false.
  end
  search.met[name], search.reads_left = true, search.reads_left - sets.count("slots:" .. name)
  local holders = search.reads_left >= 0 and tx.read("SMEMBERS", "slots:" .. name) or {}
  for _, holder in ipairs(holders) do
    local id, key = waiting_steps.parse(holder)
    id = id or holder
    if not (id == search.task_id and encloses(key, search.step)) then
      local awaited = awaited_by(search, tasks.load(id), key)
      if not (awaited and is_jammed(search, awaited)) then
        return false
      end
    end
  end
  return #holders == sets.count("slots:" .. name) -- SMEMBERS lacks those that this call has added.
end

-- If the step would wait in `lane` for ever, returns the resource that it would wait for. `step`
-- has `within` and `weights`, as in storage/waiting_steps.lua.
function step_deadlocks.find(task, lane, step)
  local search = { task_id = task.id, step = step, met = {}, reads_left = MAX_READS }
  local name = full_resource(lane, step)
  return name and is_jammed(search, name) and name or nil
end

return step_deadlocks
