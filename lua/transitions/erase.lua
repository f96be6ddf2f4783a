-- Erases a task once its retention and its run's have ended, and no other task needs it.
--
-- While it is needed, it has `expired`. After that it has `erasing`, and users no longer see it.
local backlog = require("scheduling.backlog")
local budgets = require("transitions.budgets")
local counters = require("storage.counters")
local creating = require("storage.creating")
local dropped = require("storage.dropped")
local finish = require("transitions.finish")
local indexes = require("storage.indexes")
local runs = require("storage.runs")
local sizes = require("storage.sizes")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local tasks = require("storage.tasks")
local turns = require("storage.turns")
local waited_by = require("storage.waited_by")
local walk = require("storage.walk")

local erase = {}

local function delete(task)
  sizes.forget(task)
  indexes.leave(task)
  counters.move(tasks.sums(task), task.state, nil, 1)
  if task.run then
    states.count_in_run(task, nil)
    runs.remove(task.run, task.id)
  end
  if task.sequence then
    turns.remove_task(task)
  end
  if task.drop then
    sorted_sets.remove(dropped.LINGERING, task.id)
  end
  tasks.delete_parts(task.id, task)
  tasks.delete(task.id)
end

local function is_needed_by_spawner(task)
  local spawner = not task.forgotten and tasks.spawner_of(task)
  return spawner and spawner.state ~= "completed" and not spawner.expired
end

-- Release 1.1 expires the tasks of a run one by one, so a task may be `expired` before its run.
local function is_needed_by_run(task)
  return runs.of(task) and not (task.forgotten or runs.has_expired(task))
end

local function is_needed(task)
  return task.heirs > 0
    or is_needed_by_run(task)
    or is_needed_by_spawner(task)
    or task.has_children and sorted_sets.first("children:" .. task.id) ~= nil
end

-- The task no longer keeps this parent stored.
local function let_go_of_parent(task, id)
  sorted_sets.remove("children:" .. id, task.id)
  local parent = tasks.load(id)
  if parent and parent.expired then
    backlog.add(id)
  end
end

-- End a task's retention. If nothing can need the task, it is deleted at once.
function erase.expire(task)
  local has_family = task.spawner or task.has_subtasks or task.followups > 0 or task.on_failure_due
  local has_dependants = task.has_children or task.has_waiters or waited_by.has_key(task)
  if has_family or has_dependants or task.holding or creating.any() then
    if task.size ~= 0 then -- A task with an entry in `sizes` still counts, and can be trimmed.
      sizes.forget(task)
    end
    task.expired = "1"
    finish.review_subtasks(task)
    indexes.leave(task)
    indexes.enter(task, "kept", task.finished_at)
    backlog.add(task.id)
  else
    delete(task)
  end
end

-- Go on with an erasure that was postponed (see storage/creating.lua).
function erase.resume(id)
  local task = tasks.load(id)
  creating.stop_postponing(id)
  if task and task.erasing then
    task.erasing = "1"
    backlog.add(id)
  end
end

-- Release the tasks that this one no longer needs, and delete it if that is due. This stops when
-- the work done reaches `limit`. Returns whether nothing more can be done now.
function erase.advance(task, limit)
  if task.expired and not task.erasing and not is_needed(task) then
    local is_waited_for, is_unsure = waited_by.any(task)
    if is_unsure then
      return false
    elseif not is_waited_for then
      task.erasing = creating.postpone(task.id) and "postponed" or "1"
    end
  end
  local is_due = task.erasing == "1"
  -- A failed or cancelled task can be retried, so it needs its parents until it is erased.
  if task.holding and (task.state == "completed" or is_due) then
    task.release_from = task.has_parents
      and walk("parents:" .. task.id, task.release_from, limit, let_go_of_parent, task)
    if task.release_from then
      return false
    end
    budgets.remove_descendant(task)
    task.holding = nil
  end
  if is_due then
    delete(task)
  end
  return true
end

return erase
