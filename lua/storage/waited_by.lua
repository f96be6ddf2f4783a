-- A task stays stored for the tasks that have waited for it, because their replays read it again.
--
-- `waited_by:<id>` has the waiters' ids, by serial. A waiter is not removed when it finishes, which
-- would cost every waiter a write, but only when the task is about to be erased.
local runs = require("storage.runs")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

local PART = "waited_by"

local waited_by = {}

function waited_by.has_key(task)
  return text.has_word(task.parts, PART)
end

function waited_by.add(task, waiter)
  if task.run and task.run == waiter.run then -- The tasks of a run are erased together anyway.
    return
  end
  task.parts = text.with_word(task.parts, PART) -- So that release 1.1 erases the key too.
  sorted_sets.add(PART .. ":" .. task.id, waiter.id, waiter.serial)
end

-- Could the waiter run again? A failed or cancelled one can be retried until its retention ends.
local function can_replay(waiter)
  return waiter.state ~= "completed"
    and not (waiter.expired and not waiter.run or runs.has_expired(waiter))
end

-- Returns whether a waiter still needs the task. If there are too many waiters to check in one
-- call, it returns true twice, and the caller should ask again.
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
