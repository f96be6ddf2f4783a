-- Release 1.1 can cancel, purge or run a task without updating the keys of storage/holds.lua.
-- Housekeeping checks a slice of the listings at a time, and removes those that no longer apply.
local hashes = require("storage.hashes")
local holds = require("storage.holds")
local indexes = require("storage.indexes")
local lost = require("scheduling.lost")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local function applies(id, listing)
  if listing.held_lane then
    return sorted_sets.score(indexes.keys.held, listing.entry)
      and lost.task_at("held", listing.entry)
  end
  local task = tasks.load(id)
  return task and task.fix_cause and not (tasks.FINISHED[task.state] or task.suspended)
end

local function counts_are_wrong()
  local counts, total = tx.read("HGETALL", "held_counts"), 0
  for i = 2, #counts, 2 do
    total = total + counts[i]
  end
  return total ~= tx.read("ZCARD", indexes.keys.held)
end

-- Returns whether the next slice should follow at once.
return function()
  local cursor = hashes.get("meta", "holds_cursor")
  local page = tx.read("HSCAN", "holds", cursor or "0", "COUNT", tx.SLICE)
  for i = 1, #page[2], 2 do
    local id = page[2][i]
    local listing = holds.listing(id)
    if listing and not applies(id, listing) then
      holds.remove(id)
    end
  end
  local more = tonumber(page[1]) ~= 0
  if more or cursor then
    hashes.set("meta", "holds_cursor", more and page[1] or nil)
  end
  return more and counts_are_wrong()
end
