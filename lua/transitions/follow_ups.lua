-- An attempt's follow-ups are staged before its ending, and become tasks only if it completes.
--
-- `staged:<id>` has the calls. `staged_ids:<id>` has their ids, so that a client which asks for a
-- follow-up before it exists can find the task that will create it.
local backlog = require("scheduling.backlog")
local budgets = require("transitions.budgets")
local create = require("transitions.create")
local creating = require("storage.creating")
local erase = require("transitions.erase")
local lists = require("storage.lists")
local runs = require("storage.runs")
local sets = require("storage.sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local WIDTH = create.CALL_WIDTH

local follow_ups = {}

function follow_ups.staged_count(task)
  return lists.length("staged:" .. task.id) / WIDTH
end

function follow_ups.stage(task, list, from)
  for at = from, #list do
    lists.append("staged:" .. task.id, list[at])
  end
  for at = from, #list, WIDTH do
    sets.add("staged_ids:" .. task.id, list[at])
  end
end

function follow_ups.discard(task)
  lists.delete("staged:" .. task.id)
  sets.delete("staged_ids:" .. task.id)
end

-- The attempt has completed. Schedule the creation of its `count` follow-ups, and return true.
-- Returns false instead if they would pass a cap, or if some are not staged.
function follow_ups.accept(task, count)
  if budgets.lacks_room(task, count) or follow_ups.staged_count(task) ~= count then
    return false
  end
  budgets.add_followups(task, count)
  task.spawning = "1"
  local run = runs.begin(task)
  run.creating = run.creating + 1
  creating.begin(task)
  backlog.add(task.id)
  return true
end

-- Is any of these ids a follow-up that the origin has yet to create?
function follow_ups.any_of(origin_id, ids)
  return math.max(unpack(sets.contains_each("staged_ids:" .. origin_id, ids))) == 1
end

-- Create the next follow-ups, until the work done reaches `limit`. Returns whether all now exist.
function follow_ups.advance(origin, limit)
  local key, bytes = "staged:" .. origin.id, 0
  while tx.work_done < limit and bytes < tx.SLICE_BYTES do
    local call = lists.peek(key, WIDTH)
    if #call == 0 then
      local run = runs.begin(origin)
      origin.spawning, run.creating = nil, math.max(run.creating - 1, 0) -- Format 1 had no count.
      follow_ups.discard(origin)
      creating.finish(origin.id)
      return true
    end
    -- An old task with this id must be erased first. Resume that here: the erasure may be postponed
    -- until these very follow-ups exist, and there may be no worker to carry it out.
    local stored = tasks.load(call[1])
    if stored and stored.erasing then
      erase.resume(stored.id)
      return false
    end
    lists.drop(key, WIDTH)
    create.tasks(call, limit, origin)
    bytes = bytes + #call[3] + #call[5]
  end
  tx.work_done = math.max(tx.work_done, limit)
  return false
end

return follow_ups
