-- A task that owes undos has ended. Enqueue them one at a time, newest first.
--
-- An undo is a task in a run of its own, so its task's budgets and cancels do not reach it. It is a
-- child of that task, to find it in its parents, and names it in `undoes`. The task has:
--
--   undoing       the id of the undo that is under way
--   undone_from   a retry must forget the steps from this number on, since they were undone
local backlog = require("scheduling.backlog")
local create = require("transitions.create")
local digits = require("storage.digits")
local dropped = require("storage.dropped")
local key_seeds = require("storage.key_seeds")
local measure = require("transitions.measure")
local rest = require("storage.rest")
local runs = require("storage.runs")
local steps = require("storage.steps")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")
local undos = require("storage.undos")

local undo = {}

-- The step may have been trimmed, or forgotten by a retry of a held task. It is undone anyway.
local function mark_step(task, owed, id)
  local step = steps.load(task, owed.step)
  if step and step.number + 0 == owed.number then
    step.undo_task = id
    steps.amend(task, step)
    task.undone_from = math.min(owed.rewind, task.undone_from or math.huge)
  end
end

local function enqueue(task, owed)
  local id
  repeat
    id = "undo-" .. digits[tx.ticket()]
  until not dropped.or_stored(id)
  -- The handler's own lines come later, and so override what is inherited.
  local inherited = text.lines({ headers = task.headers, tenant = task.tenant, undoes = task.id })
  local lines = inherited .. key_seeds.fill_in(owed.options, task) .. "\non_parent_failure run"
  create.tasks({ id, owed.lane, owed.payload, lines, task.id }, tx.work_done + 2)
  rest.await(tasks.load(id))
  task.undoing, task.needs_from_step = id, "1"
  mark_step(task, owed, id)
end

-- Retention has counted the task with its undos, and perhaps as failed work, for their sake.
local function measure_again(task)
  local run = runs.of(task)
  if run and not runs.is_running(run) then
    runs.ask_for_review(run)
  elseif not run and task.size then
    measure.alone(task)
  end
end

-- Enqueue the task's next undo, unless one is under way. The task's attempt has stopped. Returns
-- false if it must be called again.
function undo.advance(task)
  local current = task.undoing and tasks.load(task.undoing)
  if current and not rest.is_reached(current) then
    return true
  elseif task.abandoned or current and current.abandoned then
    undos.discard(task)
  end
  if task.state == "completed" then
    undos.discard(task)
  elseif task.undo_count then
    local owed = undos.pop(task)
    if not owed then
      return false
    end
    enqueue(task, owed)
  else
    task.undoing = nil
    measure_again(task)
  end
  return true
end

-- An undo has come to rest, however it ended, so its task may go on to the next.
function undo.release_next(ended)
  backlog.add(ended.undoes)
end

return undo
