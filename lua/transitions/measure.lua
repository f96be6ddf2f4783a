-- Housekeeping measures tasks after they have finished, so that finishing costs nothing more.
-- See storage/sizes.lua. The tasks of a run are measured together, in run_retention.lua.
local backlog = require("scheduling.backlog")
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local runs = require("storage.runs")
local sizes = require("storage.sizes")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

-- Trimming less than this would free no more than the task's entry takes.
local MIN_TRIMMABLE_BYTES = 256

-- Large tasks can fill Redis between two rounds of housekeeping. So the cap is also applied each
-- time that tasks with this much have completed.
local TALLY_BYTES = 2 * 1024 * 1024

-- In a backlog, this name stands for applying the cap. No task's id has a space.
local measure = { APPLY_CAP = "apply cap" }

-- A task that holds about so many bytes has completed.
function measure.tally(bytes)
  local total = (hashes.get("meta", "unmeasured_bytes") or 0) + bytes
  hashes.set("meta", "unmeasured_bytes", total)
  if total >= TALLY_BYTES then
    backlog.add(measure.APPLY_CAP)
  end
end

function measure.reset_tally()
  if hashes.get("meta", "unmeasured_bytes") then
    hashes.set("meta", "unmeasured_bytes", nil)
  end
end

-- Can a failed task outside its run go on only after a retry of this one? Then it is failed work.
-- Only the newest child is looked at, because tasks outside a run usually come after it.
function measure.blocks_a_retry(task)
  local id = task.state ~= "completed"
    and task.has_children
    and sorted_sets.newest("children:" .. task.id, 1)[1]
  local child = id and tasks.find(id)
  local is_outside = child and not (task.run and child.run == task.run)
  return is_outside and child.state ~= "completed" and child.state ~= "cancelled"
end

-- For a finished task that is in no run, or that has outlasted its run.
function measure.alone(task)
  sizes.forget(task)
  local bytes, trimmable = sizes.of(task)
  local is_failed = task.state == "failed" or measure.blocks_a_retry(task)
  if is_failed or trimmable > MIN_TRIMMABLE_BYTES then
    sizes.set_entry(task.id, is_failed and "failed" or "whole", task.finished_at, bytes, trimmable)
    task.size = 0
  elseif not task.expired then -- An expired task stays only for another, so no cap can remove it.
    task.size = bytes
    sizes.count_small(bytes)
  end
end

-- The task has entered the index of its final state.
function measure.task(task)
  local run = runs.of(task)
  if not run then
    return measure.alone(task)
  end
  sizes.forget(task)
  task.size = 0 -- Or release 1.1 would count it again.
  if not runs.is_running(run) and task.finished_at >= (run.reviewed_at or 0) then
    runs.ask_for_review(run)
  end
end

-- Most tasks complete at their first attempt, and store nothing but a result. Their records need
-- not be loaded. Returns the size of such a task, if it is small and has not been counted.
local function size_if_plain(id)
  local task = tasks.peek(id)
  local has_more = task.run or task.last_update or task.stream_cursor or task.has_history
  has_more = has_more or task.has_notes or task.has_parents or task.has_signals or task.has_steps
  if task.state == "completed" and not (has_more or task.size or task.index) then
    local bytes, trimmable = sizes.of_plain(id)
    return trimmable <= MIN_TRIMMABLE_BYTES and bytes
  end
end

-- Measure the next tasks of an index. Returns whether more are due.
function measure.advance(index)
  local field = "sized_" .. index
  local score, entry = string.match(hashes.get("meta", field) or "", "^(%d+) (.*)$")
  local page, limit = indexes.page(index, false, tx.SLICE, score, entry), tx.work_done + tx.SLICE
  local at, plain_bytes = 1, 0
  -- Another task may yet finish in this millisecond, and take a place before the cursor.
  while page[at] and page[at + 1] + 0 < tx.now and tx.work_done < limit do
    local id = string.match(page[at], "^[^ ]+ ([^ ]+)")
    local size = size_if_plain(id)
    local task = not size and tasks.load(id)
    if size then
      tasks.write(id, { "size", digits[size] })
      plain_bytes = plain_bytes + size
    elseif task and task.index == index then
      measure.task(task)
    end
    at, tx.work_done = at + 2, tx.work_done + 1
  end
  if at > 1 then
    sizes.count_small(plain_bytes)
    hashes.set("meta", field, string.format("%d ", page[at - 1]) .. page[at - 2])
  end
  return tx.work_done >= limit
end

return measure
