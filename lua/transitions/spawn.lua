-- An attempt starts a subtask. The step that records it is stored in the same call, so a replay
-- finds either both or neither.
--
-- `subtasks:<id>` has a spawner's subtasks, each by the number of the first step that named it. A
-- spawn may also find an existing task by its id or unique key. That task is not the spawner's own.
local budgets = require("transitions.budgets")
local create = require("transitions.create")
local dropped = require("storage.dropped")
local erase = require("transitions.erase")
local finish = require("transitions.finish")
local memory = require("storage.memory")
local runs = require("storage.runs")
local sorted_sets = require("storage.sorted_sets")
local steps = require("storage.steps")
local store_step = require("transitions.store_step")
local subtasks = require("transitions.subtasks")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

local MAX_DEPTH = 100

-- The id of the task, or of a spawner above it, that `after` names. Waiting for it would deadlock.
local function spawner_in(after, task)
  while task and not text.has_word(after, task.id) do
    task = tasks.spawner_of(task)
  end
  return task and task.id
end

-- Returns the task for the call, and whether it is new. At a cap, it fails the spawner instead.
local function find_or_create(task, call)
  local id, options = call[1], text.fields(call[4])
  local unique = not options.debounce_ms and options.unique -- A debounced call must reach `create`.
  local found = tasks.load(id) or unique and tasks.load(tasks.unique_holder(unique) or id)
  if found then
    return found, false
  end
  local capped_by = budgets.lacks_room(task, 1) or task.depth >= MAX_DEPTH and task.id
  if capped_by then
    task.refused_followups = 1
    return finish.stop_at_limit(task, "followups_exhausted", capped_by)
  end
  call[4] = call[4] .. "\n" .. text.lines({ spawner = task.id, depth = task.depth + 1 })
  local _, holder = unpack(create.tasks(call, tx.work_done + tx.SLICE, task))
  budgets.add_followups(task, holder and 0 or 1)
  return tasks.load(holder or id), not holder
end

local function new_step(task, key, lines, subtask_id)
  local step = steps.new(task, key, text.fields(lines))
  step.task = subtask_id
  return step
end

-- Returns nothing, or a reply with one of:
--   deadlock     the id from `spawner_in`
--   erasing      an old task with the call's id is still being erased
--   redis_full   Redis is at maxmemory
return function(task, key, lines, call)
  local stored, deadlock = tasks.load(call[1]), call[5] ~= "" and spawner_in(call[5], task)
  if steps.row(task, key) or not store_step.require_room(task) then
    return
  elseif deadlock then
    return { deadlock = deadlock }
  elseif stored and stored.erasing then
    erase.resume(stored.id)
    return { erasing = true }
  elseif not stored and memory.is_full() then
    return { redis_full = true }
  end
  if not stored and dropped.has(call[1]) then -- It has completed, and there is nothing to link.
    return steps.close(task, new_step(task, key, lines, call[1]), "")
  end
  local subtask, is_new = find_or_create(task, call)
  if not subtask then
    return
  end
  local step = new_step(task, key, lines, subtask.id)
  step.own, task.has_subtasks = is_new and "1" or nil, "1"
  runs.begin(task)
  steps.close(task, step, "")
  if is_new or not sorted_sets.score("subtasks:" .. task.id, subtask.id) then
    sorted_sets.add("subtasks:" .. task.id, subtask.id, step.number)
  end
  if not tasks.is_own_subtask(subtask, task) then
    subtasks.keep_found(task, subtask)
  end
end
