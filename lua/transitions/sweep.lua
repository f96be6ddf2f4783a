-- Once an hour, housekeeping looks at every task in `kept`, and at every entry of `sizes`.
--
-- The sweep erases a task whose last waiter has finished. It also corrects what release 1.1 leaves,
-- which retries and erases tasks without updating their runs' reviews or their entries.
local backlog = require("scheduling.backlog")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local measure = require("transitions.measure")
local runs = require("storage.runs")
local sizes = require("storage.sizes")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local EVERY_MS = 3600 * 1000

local sweep = {}

-- Returns the finished task that an entry of `sizes` belongs to, or nil and its run that has ended.
-- If there is neither, the entry is stale, and is removed.
function sweep.owner_of_entry(name)
  if not name then
    return nil
  end
  local run_id = sizes.run_named(name)
  local run, task = run_id and runs.load(run_id), not run_id and tasks.load(name)
  if run and not runs.is_running(run) then
    return nil, run
  elseif task and task.size == 0 and (not task.run or runs.has_expired(task)) then
    return task
  end
  sizes.remove_entry(name)
end

local function visit(task, began_at)
  local run = not runs.has_expired(task) and runs.of(task)
  if not run then
    backlog.add(task.id)
    if not (task.size or task.trimmed) then
      measure.alone(task)
    end
  elseif not runs.is_running(run) and (run.reviewed_at or 0) < began_at then
    runs.ask_for_review(run)
  end
end

-- `sweep_kept` and `sweep_sizes` each do a slice, and return where to go on, or nil.
local function sweep_kept(position, began_at)
  local page = indexes.page("kept", false, tx.SLICE, string.match(position, "^kept (%d+) (.*)$"))
  for i = 1, #page, 2 do
    local task = tasks.load((indexes.parse(page[i])))
    if task and task.index == "kept" then
      visit(task, began_at)
    end
  end
  return #page == 2 * tx.SLICE and string.format("kept %d ", page[#page]) .. page[#page - 1] or nil
end

local function sweep_sizes(cursor)
  local page, next_cursor = hashes.scan("sizes", cursor)
  for name in pairs(page) do
    sweep.owner_of_entry(name)
  end
  return next_cursor and "sizes " .. next_cursor
end

-- Returns whether the next slice should follow at once.
function sweep.advance()
  local position, began_at = hashes.get("meta", "sweep"), hashes.number("meta", "swept_at")
  if not position then
    if began_at and math.abs(tx.now - began_at) < EVERY_MS then
      return false
    end
    position, began_at = "kept", tx.now
    hashes.set("meta", "swept_at", began_at)
  end
  local cursor = string.match(position, "^sizes (%d+)$")
  if cursor then
    position = sweep_sizes(cursor)
  else
    position = sweep_kept(position, began_at) or sweep_sizes("0")
  end
  hashes.set("meta", "sweep", position)
  return position ~= nil
end

return sweep
