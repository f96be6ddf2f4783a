-- Estimates the size of finished tasks. Housekeeping does this, so that finishing stays cheap.
-- See storage/sizes.lua. The tasks of a run are measured together, in run_retention.lua.
local backlog = require("scheduling.backlog")
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local late_endings = require("transitions.late_endings")
local runs = require("storage.runs")
local sizes = require("storage.sizes")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

-- Trimming less than this would free no more than the task's entry takes.
local MIN_TRIMMABLE_BYTES = 256

-- Large tasks can fill Redis between two rounds of housekeeping. So the cap is also applied
-- whenever tasks with this many bytes in all have completed.
local TALLY_BYTES = 2 * 1024 * 1024

-- In a backlog, this name stands for applying the cap. No task's id has a space.
local measure = { APPLY_CAP = "apply cap" }

-- Count a completed task of about this size towards `TALLY_BYTES`.
function measure.tally(bytes)
  if hashes.count("meta", "unmeasured_bytes", bytes) >= TALLY_BYTES then
    backlog.add(measure.APPLY_CAP)
  end
end

function measure.reset_tally()
  if hashes.get("meta", "unmeasured_bytes") then
    hashes.set("meta", "unmeasured_bytes", nil)
  end
end

-- Does a task outside this one's run wait for this one to be retried? Then this one is kept as
-- failed work. Only the newest child is checked, because tasks outside a run usually come after it.
function measure.blocks_a_retry(task)
  local id = task.state ~= "completed"
    and task.has_children
    and sorted_sets.newest("children:" .. task.id, 1)[1]
  local child = id and tasks.find(id)
  local is_outside = child and not (task.run and child.run == task.run)
  return is_outside and child.state ~= "completed" and child.state ~= "cancelled"
end

-- Measure a finished task that is in no run, or that has outlasted its run.
function measure.alone(task)
  sizes.forget(task)
  local bytes, trimmable = sizes.of(task)
  local is_failed = task.state == "failed" or measure.blocks_a_retry(task)
  if is_failed or trimmable > MIN_TRIMMABLE_BYTES then
    sizes.set_entry(task.id, is_failed and "failed" or "whole", task.finished_at, bytes, trimmable)
    task.size = 0
  elseif not task.expired then -- An expired task is kept for another, so the cap cannot remove it.
    task.size = bytes
    sizes.count_small(bytes)
  end
end

-- Measure a task that has entered the index of its final state, or have its run reviewed.
function measure.task(task)
  late_endings.repair(task)
  local run = runs.of(task)
  if not run then
    return measure.alone(task)
  end
  sizes.forget(task)
  task.size = 0 -- Otherwise release 1.1 would count the task again.
  if not runs.is_running(run) and task.finished_at >= (run.reviewed_at or 0) then
    runs.ask_for_review(run)
  end
end

-- The size of a small, plain task that has completed, if it has not been counted. This measures it
-- without loading its record.
local function size_if_plain(id)
  local task = tasks.peek(id)
  if task.state == "completed" and not task.size and tasks.is_plain(task) then
    local bytes, trimmable = sizes.of_plain(id)
    return trimmable <= MIN_TRIMMABLE_BYTES and bytes
  end
end

-- Measure the next tasks of an index. Returns whether more are due.
function measure.advance(index)
  local field = "sized_" .. index
  local score, entry = string.match(hashes.get("meta", field) or "", "^(%d+) (.*)$")
  local page, limit = indexes.page(index, false, tx.SLICE, score, entry), tx.work_done + tx.SLICE
  local at = 1
  -- Stop before this millisecond, or a task that finishes later in it could land behind the cursor.
  while page[at] and page[at + 1] + 0 < tx.now and tx.work_done < limit do
    local id = string.match(page[at], "^[^ ]+ ([^ ]+)")
    local size = size_if_plain(id)
    local task = not size and tasks.load(id)
    if size then
      tasks.write(id, { "size", digits[size] })
      sizes.count_small(size)
    elseif task and task.index == index then
      measure.task(task)
    end
    at, tx.work_done = at + 2, tx.work_done + 1
  end
  if at > 1 then
    hashes.set("meta", field, string.format("%d ", page[at - 1]) .. page[at - 2])
  end
  return tx.work_done >= limit
end

return measure
