-- Create the task for a row of an outbox, and keep a receipt. A task's id prevents a duplicate only
-- until the task is erased. The receipt prevents one until the row has been deleted.
--
-- Arguments: the row's key, when the sender read the clock (before it read the row), the keys of
--   the rows that this debounced row replaces (joined by spaces), and one call (see
--   transitions/create.lua). The client checks the parents.
-- Reply, one of:
--   task      the task's id
--   late      the sender must read the row again; nothing was written
--   erasing   an id whose old task is still being erased; nothing was written
local aliases = require("storage.aliases")
local create = require("transitions.create")
local entry_point = require("entry_point")
local receipts = require("storage.receipts")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

return entry_point.grow(function(args)
  local key, read_at, replaced, call = args[1], tonumber(args[2]), args[3], { unpack(args, 4) }
  local id, earlier = call[1], receipts.task_of(key)
  if earlier then
    if earlier ~= id and earlier ~= receipts.ERASED then -- A newer row may have replaced this one.
      aliases.set(id, earlier)
    end
    return { "task", earlier }
  elseif receipts.may_have_expired_since(read_at) then
    return { "late", 1 }
  elseif not tasks.expect_new(call, create.CALL_WIDTH) then
    if not tasks.find(id) then
      return { "erasing", id }
    end
    replaced = "" -- A call whose id is taken changes nothing, so the older rows still count.
  end
  local holders = create.tasks(call, 4 * tx.SLICE)
  id = holders[2] or id
  receipts.keep(key, id)
  for older in string.gmatch(replaced, "%S+") do
    if not receipts.task_of(older) then
      receipts.keep(older, id)
    end
  end
  return { "task", id }
end)
