-- Store the tasks of an export. Only a sandbox calls this, so it does them all in one call.
--
-- An unfinished task of the run becomes ready to replay. One outside the run waits for approval,
-- since the export has it only for the run to read.
--
-- Arguments: the run's id, spent and budget; then parts, each a kind, a name and a value. A part of
--   the kind "task" begins each task, oldest first, and `PARTS` has the other kinds.
-- Reply: nothing, or the id of a task that exists already. In that case nothing is stored.
local budgets = require("transitions.budgets")
local counters = require("storage.counters")
local entry_point = require("entry_point")
local lists = require("storage.lists")
local readiness = require("scheduling.readiness")
local release_dependants = require("transitions.release_dependants")
local runs = require("storage.runs")
local sequences = require("storage.sequences")
local signals = require("storage.signals")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local steps = require("storage.steps")
local strings = require("storage.strings")
local subtasks = require("transitions.subtasks")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

local MAX_ROWS = 1000

local function with_value(row)
  local fields, value_at = text.row(row)
  fields.value = string.sub(row, value_at)
  return fields
end

local function create(id, lines)
  local task = tasks.new(id)
  for name, value in pairs(text.fields(lines)) do
    task[name] = tasks.NUMERIC[name] and value + 0 or value
  end
  local state = tasks.FINISHED[task.state] and task.state or "pending"
  task.serial, task.state = tx.ticket(), "pending"
  counters.move(tasks.sums(task), nil, "pending", 1)
  if task.run then
    runs.add(task.run, task)
  end
  states.set(task, state)
  if task.accounts and state ~= "completed" then
    task.holding = "1"
    budgets.add_descendant(task)
  end
  return task
end

local PARTS = {}

function PARTS.string(task, name, value)
  if name == "sequence_state" then
    sequences.set_state(sequences.open(task), value)
  else
    strings.set(name, task.id, value)
    task.has_steps = name == "effects" and "1" or task.has_steps
  end
end

function PARTS.attempt(task, _, row)
  lists.append("history:" .. task.id, row, MAX_ROWS)
  task.has_history = "1"
end

function PARTS.note(task, _, row)
  lists.append("notes:" .. task.id, row, MAX_ROWS)
  task.has_notes = "1"
end

function PARTS.signal(task, _, row)
  local signal = with_value(row)
  signal.ticket, signal.at = tx.ticket(), signal.at + 0
  signals.add(task, signal, "restored")
end

function PARTS.step(task, key, row)
  local step = with_value(row)
  step.key, task.has_steps = key, "1"
  steps.save(task, step)
  sorted_sets.add("step_order:" .. task.id, key, step.number + 0)
  if step.task and not sorted_sets.score("subtasks:" .. task.id, step.task) then
    task.has_subtasks = "1"
    sorted_sets.add("subtasks:" .. task.id, step.task, step.number + 0)
    local found = not step.own and task.state ~= "completed" and tasks.find(step.task)
    if found then
      subtasks.keep_found(task, found)
    end
  end
end

function PARTS.parent(task, id)
  local parent = tasks.find(id)
  task.has_parents = "1"
  sorted_sets.add("parents:" .. task.id, id, tx.ticket())
  if parent and task.state ~= "completed" then
    task.holding, parent.has_children = "1", "1"
    sorted_sets.add("children:" .. id, task.id, task.serial)
  end
  if task.awaiting then
    release_dependants.note_parent(task, id, parent)
  end
end

return entry_point.write(function(args)
  for at = 4, #args, 3 do
    if args[at] == "task" and tasks.load(args[at + 1]) then
      return args[at + 1]
    end
  end
  local restored = {}
  for at = 4, #args, 3 do
    local kind, name, value = unpack(args, at, at + 2)
    if kind == "task" then
      restored[#restored + 1] = create(name, value)
    else
      PARTS[kind](restored[#restored], name, value)
    end
  end
  for _, task in ipairs(restored) do
    if (task.run or task.id) ~= args[1] and task.state == "pending" then
      task.approval = "1"
    end
    readiness.place(task)
  end
  local run = runs.load(args[1])
  if run then
    run.spent, run.budget = args[2] ~= "" and args[2] or nil, args[3] ~= "" and args[3] or nil
  end
end)
