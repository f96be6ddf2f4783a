-- A task is risky once it has lost two workers, since it may be what kills them. A worker runs at
-- most one risky task, so such a task takes no other to its third failure.
--
-- If a worker that runs one meets another, that one leaves its lane so that the tasks behind it can
-- start. It is listed in the sorted set `risky`, from which a worker that runs none brings it back.
-- It also has a gate, so it comes back even if only workers of release 1.1 are left.
local flags = require("storage.flags")
local groups = require("storage.groups")
local idle = require("scheduling.idle")
local indexes = require("storage.indexes")
local lanes = require("scheduling.lanes")
local names = require("storage.names")
local readiness = require("scheduling.readiness")
local routes = require("scheduling.routes")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local tasks = require("storage.tasks")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")
local workers = require("storage.workers")

local RISKY_AFTER = 2
local GATE_MS = 60 * 1000

local risky_tasks = {}

function risky_tasks.count_lost_worker(task)
  task.lost_workers = (task.lost_workers or 0) + 1
end

local function runs_one(worker_id)
  local id = workers.load(worker_id).risky_task
  local task = id and tasks.load(id)
  return task
    and task.lost_workers
    and task.index == "running"
    and tokens.claim_of(task).worker == worker_id
end

local function list(id, order)
  sorted_sets.add("risky", id, order)
  flags.set_rare(flags.RISKY_TASKS, sorted_sets.first("risky") ~= nil)
end

local function listed()
  return flags.has_rare(flags.RISKY_TASKS)
      and sorted_sets.members_up_to("risky", math.huge, tx.SLICE)
    or {}
end

-- Is the task out of its lane until a worker that runs no risky task has a free slot?
function risky_tasks.is_waiting(task)
  return task.lost_workers and task.index == "gated" and sorted_sets.score("risky", task.id) ~= nil
end

-- The first slice of the tasks that wait so. Another worker could start each of them.
function risky_tasks.waiting()
  local found = {}
  for _, id in ipairs(listed()) do
    local task = tasks.load(id)
    found[#found + 1] = task and risky_tasks.is_waiting(task) and task or nil
  end
  return found
end

-- May the worker start a task that it is taking from a lane? If not, the task is made to wait.
function risky_tasks.admit(worker, task)
  if task.lost_workers + 0 < RISKY_AFTER then
    return true
  elseif not runs_one(worker.id) then
    workers.load(worker.id).risky_task = task.id
    list(task.id, false)
    return true
  end
  task.due_at = tx.now + GATE_MS
  readiness.place(task)
  list(task.id, task.serial)
  idle.offer(names.lanes[task.lane].route, 1)
  return false
end

-- Its ticket at enqueue puts it at or near the front, where it was when it left the lane.
local function return_to_lane(task, lane)
  indexes.leave(task)
  states.set(task, "ready")
  task.due_at, task.ready_at = nil, tx.now
  readiness.enter_lane(task.id, lane, task.serial, task.tenant)
  lanes.rerank(lane)
  routes.rerank(lane.route)
end

-- Unlist the tasks that no longer wait, among the first slice. With a `worker` that runs no risky
-- task, also put the first that it can run back in its lane.
function risky_tasks.review(worker)
  if not flags.has_rare(flags.RISKY_TASKS) or worker and runs_one(worker.id) then
    return
  end
  for _, id in ipairs(listed()) do
    local task = tasks.load(id)
    if not (task and risky_tasks.is_waiting(task)) then
      list(id, false)
    elseif worker and groups.serves(worker.group, names.lanes[task.lane].route) then
      list(id, false)
      return return_to_lane(task, names.lanes[task.lane])
    end
  end
end

return risky_tasks
