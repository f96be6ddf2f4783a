-- A task has finished, in any state. Tell the tasks whose handlers wait for it.
local finish = require("transitions.finish")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")
local waits = require("scheduling.waits")

-- Tell a slice of the waiters, until the work done reaches `limit`. Returns whether all are told.
return function(id, limit)
  local key, count = "waiters:" .. id, tx.room(limit)
  local members = sorted_sets.members_up_to(key, math.huge, count)
  local ended = tasks.load(id)
  for _, member in ipairs(members) do
    local waiter_id, wait_key = unpack(text.words(member))
    local waiter = tasks.find(waiter_id)
    sorted_sets.remove(key, member)
    if waiter and waits.unwatch(waiter, wait_key, id) then
      if ended and ended.abandoned then -- Its handler would take the ending for a failure.
        finish.abandon(waiter)
      else
        waits.wake_if_enough_ended(waiter, wait_key)
      end
    end
  end
  tx.work_done = tx.work_done + #members
  return #members < count
end
