-- A task whose retention has ended, with that of its whole run, goes once no other task needs it.
--
-- Until then it is `expired`. Once nothing needs it, it is `erasing`, and users no longer see it.
local backlog = require("scheduling.backlog")
local budgets = require("transitions.budgets")
local counters = require("storage.counters")
local creating = require("storage.creating")
local finish = require("transitions.finish")
local indexes = require("storage.indexes")
local runs = require("storage.runs")
local sizes = require("storage.sizes")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")
local waited_by = require("storage.waited_by")

local erase = {}

local function delete(task)
  sizes.forget(task)
  indexes.leave(task)
  counters.move(tasks.sums(task), task.state, nil, 1)
  if task.run then
    states.count_in_run(task, nil)
    runs.remove(task.run, task.id)
  end
  tasks.delete_parts(task.id, task)
  tasks.delete(task.id)
end

local function is_needed_by_spawner(task)
  local spawner = not task.forgotten and tasks.spawner_of(task)
  return spawner and spawner.state ~= "completed" and not spawner.expired
end

-- Release 1.1 expires the tasks of a run one by one.
local function is_needed_by_run(task)
  return runs.of(task) and not (task.forgotten or runs.has_expired(task))
end

local function is_needed(task)
  return budgets.has_descendants(task)
    or is_needed_by_run(task)
    or is_needed_by_spawner(task)
    or task.has_children and sorted_sets.first("children:" .. task.id) ~= nil
end

-- Stop keeping the next of the task's parents stored. Returns whether it keeps none any more.
local function let_go_of_parents(task, limit)
  local count = math.max(math.ceil(limit - tx.work_done), 1)
  local parents = sorted_sets.range("parents:" .. task.id, task.release_from, count)
  for i = 1, #parents, 2 do
    sorted_sets.remove("children:" .. parents[i], task.id)
    local parent = tasks.load(parents[i])
    if parent and parent.expired then
      backlog.add(parent.id)
    end
  end
  tx.work_done = tx.work_done + #parents / 2
  local done = #parents < 2 * count
  task.release_from = not done and parents[#parents] + 1 or nil
  return done
end

-- `is_creating` is what `creating.any` gives.
function erase.expire(task, is_creating)
  local has_family = task.spawner or task.has_subtasks or task.followups > 0 or task.on_failure_due
  local has_dependants = task.has_children or task.has_waiters or waited_by.has_key(task)
  if has_family or has_dependants or task.holding or is_creating then
    if task.size ~= 0 then -- One with an entry in `sizes` goes on counting, and can be trimmed.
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

-- A postponed erasure goes on.
function erase.resume(id)
  local task = tasks.load(id)
  creating.stop_postponing(id)
  if task and task.erasing then
    task.erasing = "1"
    backlog.add(id)
  end
end

-- Let go of the tasks that this one no longer needs, and delete it if it is due, until the work
-- done reaches `limit`. Returns whether nothing more can be done now.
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
  -- A failed or cancelled task can still be retried, so it holds on until it is erased.
  if task.holding and (task.state == "completed" or is_due) then
    if task.has_parents and not let_go_of_parents(task, limit) then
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
