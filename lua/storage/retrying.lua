-- `index:retrying` lists the unfinished tasks whose last attempt failed, by when it did. Each is
-- also in its usual place (see indexes.lua). Reports use it to show errors before they are final.
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local KEY = indexes.keys.retrying

local retrying = {}

function retrying.add(task)
  sorted_sets.add(KEY, indexes.entry(task.id, task), tx.now)
end

-- Call this before the task's lane changes, since that is part of its entry.
function retrying.remove(task)
  if task.failures > 0 then
    sorted_sets.remove(KEY, indexes.entry(task.id, task))
  end
end

local function applies(entry)
  local id = indexes.parse(entry)
  local task = tasks.load(id)
  return task
    and task.failures > 0
    and task.error_kind
    and not tasks.FINISHED[task.state]
    and indexes.entry(id, task) == entry
end

-- Release 1.1 ends tasks without updating this index. Check its next slice, and remove what no
-- longer applies. Returns whether that was much of the slice, so that the next should follow.
function retrying.heal()
  local cursor = hashes.number("meta", "retrying_cursor")
  local from, removed = cursor or 0, 0
  local entries = tx.read("ZRANGE", KEY, from, from + tx.SLICE - 1)
  for _, entry in ipairs(entries) do
    if not applies(entry) then
      sorted_sets.remove(KEY, entry)
      removed = removed + 1
    end
  end
  local is_full = #entries == tx.SLICE
  if cursor or is_full then
    hashes.set("meta", "retrying_cursor", is_full and from + tx.SLICE - removed or nil)
  end
  return removed > tx.SLICE / 4
end

return retrying
