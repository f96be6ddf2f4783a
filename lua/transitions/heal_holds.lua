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
  local total = 0
  for _, count in pairs(hashes.all("held_counts")) do
    total = total + count
  end
  return total ~= tx.read("ZCARD", indexes.keys.held)
end

-- Returns whether the next slice should follow at once.
return function()
  local cursor = hashes.get("meta", "holds_cursor")
  local page, next_cursor = hashes.scan("holds", cursor or "0")
  for id in pairs(page) do
    local listing = holds.listing(id)
    if listing and not applies(id, listing) then
      holds.remove(id)
    end
  end
  if next_cursor or cursor then
    hashes.set("meta", "holds_cursor", next_cursor)
  end
  return next_cursor ~= nil and counts_are_wrong()
end
