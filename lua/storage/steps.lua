-- The calls that a task's handler has stored. Steps, spawns and waits are all called steps here.
--
-- `steps:<id>` has a row for each, under a key that the runner works out. `step_order:<id>` has the
-- keys by number. A row is lines of "name value", a blank line, and a value that stays opaque. A
-- wait is open until its row has `ended_at`.
--
-- A row's `cost` is what all the step's tries were charged. While a step has no row, that amount is
-- in the same hash under "cost <key>". The record's `unstored_costs` counts those entries.
local amounts = require("storage.amounts")
local hashes = require("storage.hashes")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tx = require("storage.transaction")

local MAX_BYTES = 256 * 1024 * 1024
local ROWS_PER_PAGE = 8 * tx.SLICE

local steps = {}

function steps.row(task, key)
  return hashes.get("steps:" .. task.id, key)
end

-- The step's fields, all text, with its `key` and `value`. Nil if there is no such step.
function steps.load(task, key)
  local row = steps.row(task, key)
  if not row then
    return nil
  end
  local step, value_at = text.row(row)
  step.key, step.value = key, string.sub(row, value_at)
  return step
end

local function replace_row(task, key, row)
  local bytes = #(row or "")
  task.step_bytes = task.step_bytes + bytes - #(steps.row(task, key) or "")
  hashes.set("steps:" .. task.id, key, row)
  tx.count_bytes(bytes)
end

function steps.save(task, step)
  local key, value = step.key, step.value
  step.key, step.value = nil, nil
  replace_row(task, key, text.lines(step) .. "\n\n" .. value)
  step.key, step.value = key, value
end

-- Remove and return what a step with no row has been charged, or nil.
local function take_unstored_cost(task, key)
  local cost = task.unstored_costs and steps.row(task, "cost " .. key)
  if cost then
    replace_row(task, "cost " .. key, nil)
    task.unstored_costs = task.unstored_costs + 0 > 1 and task.unstored_costs - 1 or nil
  end
  return cost
end

-- A try of the step with this key has been charged `amount`.
function steps.add_cost(task, key, amount)
  if amounts.is_zero(amount) then
    return
  end
  local step = steps.load(task, key)
  if step then
    step.cost = amounts.sum(step.cost or "0", amount)
    return steps.save(task, step)
  end
  replace_row(task, "cost " .. key, amounts.sum(take_unstored_cost(task, key) or "0", amount))
  task.unstored_costs, task.has_steps = (task.unstored_costs or 0) + 1, "1"
end

-- How many more steps the task may store.
function steps.room(task)
  local bytes = task.step_bytes + (task.undo_bytes or 0)
  return bytes < MAX_BYTES and task.max_steps - task.step_count or 0
end

-- Make `fields` into the task's next step. The caller must then save or close it.
function steps.new(task, key, fields)
  task.step_count, task.last_step = task.step_count + 1, task.last_step + 1
  task.new_steps, task.has_steps = task.new_steps + 1, "1"
  fields.key, fields.value, fields.number = key, "", task.last_step
  fields.attempt, fields.started_at = task.attempt, tx.now - (fields.took_ms or 0)
  fields.took_ms, fields.stream_kept = nil, task.stream_kept
  fields.cost = take_unstored_cost(task, key) or fields.cost
  fields.rewound_after = task.rewound_after -- Its idempotency key depends on this.
  sorted_sets.add("step_order:" .. task.id, key, task.last_step)
  return fields
end

function steps.close(task, step, value)
  step.value, step.ended_at, step.attempt = value, tx.now, task.attempt
  -- A replay returns results in the order in which they ended. Times can tie, so `after` records
  -- the newest step that had begun when this one ended.
  step.after = step.number + 0 < task.last_step and task.last_step or nil
  steps.save(task, step)
end

-- Save a change to a step that had ended. Runners cache such rows until `amendments` changes.
function steps.amend(task, step)
  task.amendments = (task.amendments or 0) + 1
  steps.save(task, step)
end

function steps.remove(task, step)
  replace_row(task, step.key, nil)
  sorted_sets.remove("step_order:" .. task.id, step.key)
end

-- The keys of up to `count` steps, newest first.
function steps.newest(task, count)
  return sorted_sets.newest("step_order:" .. task.id, count)
end

function steps.number_of(task, key)
  return sorted_sets.score("step_order:" .. task.id, key)
end

-- The number of the first step that has this number or a higher one, or nil.
function steps.first_from(task, number)
  return tonumber(sorted_sets.range("step_order:" .. task.id, number, 1)[2])
end

function steps.has_number(task, number)
  return steps.first_from(task, number) == number
end

function steps.any_from(task, number)
  return steps.first_from(task, number) ~= nil
end

-- A page of steps from the number `from` on, and its bytes. The page has `rows`, as key, row, key,
-- row..., and the `next` number if more are left.
function steps.page(task, from)
  local entries = sorted_sets.range("step_order:" .. task.id, from, ROWS_PER_PAGE + 1)
  local rows, bytes = {}, 0
  for i = 1, #entries, 2 do
    if bytes >= tx.SLICE_BYTES or i > 2 * ROWS_PER_PAGE then
      return { rows = rows, next = entries[i + 1] }, bytes
    end
    local row = steps.row(task, entries[i]) or ""
    rows[i], rows[i + 1], bytes = entries[i], row, bytes + #row
  end
  return { rows = rows }, bytes
end

return steps
