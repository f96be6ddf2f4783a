-- Create a task for a request that has an idempotency key. Two receipts stay for a day, even if the
-- task does not: one for the key, and one for the key with this request's content.
--
-- Arguments: the two receipts' keys, and one call (see transitions/create.lua). The client checks
--   the parents.
-- Reply, one of:
--   task      the task's id
--   used      the key has a receipt already; nothing was written
--   erasing   an id whose old task is still being erased; nothing was written
--   busy      the key of a sequence that rejects the call; nothing was written
local create = require("transitions.create")
local entry_point = require("entry_point")
local receipts = require("storage.receipts")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local KEPT_MS = 24 * 3600 * 1000

return entry_point.grow(function(args)
  local key, key_and_content, call = args[1], args[2], { unpack(args, 3) }
  if receipts.task_of(key) then
    return { "used", 1 }
  elseif not tasks.expect_new(call, create.CALL_WIDTH) and not tasks.find(call[1]) then
    return { "erasing", call[1] }
  end
  local holders, busy = create.tasks(call, 4 * tx.SLICE)
  if busy then
    tx.roll_back()
    return { "busy", busy }
  end
  local id = holders[2] or call[1]
  receipts.keep(key, id, KEPT_MS)
  receipts.keep(key_and_content, id, KEPT_MS)
  return { "task", id }
end)
