-- The steps that are in line for their needs or for a budget (see scheduling/step_lanes.lua).
--
-- `waiting_steps:<id>` has lines for each, under its key, and the record's `waiting_steps` counts
-- them. A loaded step has its `key`, the `id` that its try will have, and those lines:
--
--   lane       its lane
--   ticket     its place in line, which it keeps until it starts
--   ready_at   when it first had to wait
--   weights    as in a task's record
--   within     the keys of the steps around it, if it waits for its needs
--   woken      set once it has been taken out of its lane, and told to ask again
--   granted    set if room was kept for it then
--   misses     how often it has come too late for such room
local hashes = require("storage.hashes")
local text = require("storage.text")

local NUMBERS = { "ticket", "ready_at", "misses" }

local waiting_steps = {}

local function key_of(task_id)
  return "waiting_steps:" .. task_id
end

-- `id` is "<task id> <step's key>". Returns the two.
function waiting_steps.parse(id)
  return string.match(id, "^([^ ]+) (.*)$")
end

function waiting_steps.load(task_id, key)
  local lines = hashes.get(key_of(task_id), key)
  local step = lines and text.fields(lines, { key = key, id = task_id .. " " .. key })
  for _, name in ipairs(step and NUMBERS or {}) do
    step[name] = step[name] + 0
  end
  return step
end

function waiting_steps.save(task, step)
  local key, id = step.key, step.id
  if not hashes.get(key_of(task.id), key) then
    task.waiting_steps = (task.waiting_steps or 0) + 1
    task.parts = text.with_word(task.parts, "waiting_steps") -- So that release 1.1 erases it too.
  end
  step.key, step.id = nil, nil
  hashes.set(key_of(task.id), key, text.lines(step))
  step.key, step.id = key, id
end

function waiting_steps.remove(task, step)
  hashes.set(key_of(task.id), step.key, nil)
  task.waiting_steps = task.waiting_steps + 0 > 1 and task.waiting_steps - 1 or nil
end

-- The task's waiting steps, in the order in which they came.
function waiting_steps.all(task)
  local found = {}
  for key in pairs(hashes.current(key_of(task.id))) do
    found[#found + 1] = waiting_steps.load(task.id, key)
  end
  table.sort(found, function(a, b)
    return a.ticket < b.ticket
  end)
  return found
end

return waiting_steps
