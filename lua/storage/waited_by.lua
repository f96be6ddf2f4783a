-- A task stays stored for the tasks that have waited for it, because their replays read it again.
--
-- `waited_by:<id>` has their ids, by serial. One that no longer needs the task is removed only when
-- the task is otherwise free to go, so a waiter pays nothing when it finishes.
local runs = require("storage.runs")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

local PART = "waited_by"

local waited_by = {}

function waited_by.has_key(task)
  return task.parts and text.has_word(task.parts, PART)
end

function waited_by.add(task, waiter)
  if task.run and task.run == waiter.run then -- A run goes whole.
    return
  elseif not waited_by.has_key(task) then
    task.parts = task.parts and task.parts .. " " .. PART or PART
  end
  sorted_sets.add(PART .. ":" .. task.id, waiter.id, waiter.serial)
end

-- A failed or cancelled waiter can be retried, until its own retention ends.
local function can_replay(waiter)
  return waiter.state ~= "completed"
    and not (waiter.expired and not waiter.run or runs.has_expired(waiter))
end

-- Does a waiter still need the task? If there are too many to look at in this call, the answer is
-- yes, and the second value says to ask again.
function waited_by.any(task)
  if not waited_by.has_key(task) then
    return false
  end
  local key = PART .. ":" .. task.id
  local entries = sorted_sets.range(key, nil, tx.SLICE)
  for i = 1, #entries, 2 do
    local waiter = tasks.load(entries[i])
    if waiter and waiter.serial == entries[i + 1] + 0 and can_replay(waiter) then
      return true
    end
    sorted_sets.remove(key, entries[i])
    tx.work_done = tx.work_done + 1
  end
  local has_more = #entries == 2 * tx.SLICE
  return has_more, has_more
end

return waited_by
