-- A client of release 1.1 can end any task with its own Lua, which knows nothing of later features.
-- Housekeeping meets every task soon after it has ended, and does here what that Lua left out.
local backlog = require("scheduling.backlog")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local step_lanes = require("scheduling.step_lanes")
local step_tries = require("transitions.step_tries")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local late_endings = {}

-- measure.lua calls this for a finished task whose attempt has stopped, whichever release ended it,
-- and perhaps more than once. So each repair must first test a field that its feature has left set.
function late_endings.repair(task)
  if task.waiting_steps then
    step_lanes.withdraw_all(task)
  end
  if task.running_tries and task.index ~= "running" then
    step_tries.cut_short(task, "orphaned")
  end
  if task.awaits_rest then
    backlog.add(task.id)
  end
end

-- A task that 1.1 purges before it is measured moves to the index `kept`, if it awaits rest. Repair
-- a slice of the tasks there that finished since the last pass. Call this only when measuring has
-- caught up, so that no earlier task can still arrive unseen. Returns whether more are due.
function late_endings.repair_purged()
  local cursor = hashes.get("meta", "repaired_kept") or ""
  local score, entry = string.match(cursor, "^(%d+) (.*)$")
  local page = indexes.page("kept", false, tx.SLICE, score, entry)
  for at = 1, #page, 2 do
    local task = tasks.load((indexes.parse(page[at])))
    if task and task.index == "kept" then
      late_endings.repair(task)
    end
  end
  local is_full = #page == 2 * tx.SLICE
  if is_full then
    hashes.set("meta", "repaired_kept", string.format("%d ", page[#page]) .. page[#page - 1])
  elseif page[1] then -- Go on from now, which skips the older tasks that retention moves there.
    hashes.set("meta", "repaired_kept", string.format("%d 0", tx.now))
  end
  return is_full
end

return late_endings
