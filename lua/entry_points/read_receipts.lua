-- Find which rows of an outbox have been sent.
--
-- Arguments: the rows' keys, at most one slice
-- Reply: now; sent, the key and the task's id of each row that has a receipt
local entry_point = require("entry_point")
local receipts = require("storage.receipts")
local tx = require("storage.transaction")

return entry_point.read(function(keys)
  local sent = {}
  for _, key in ipairs(keys) do
    local id = receipts.task_of(key)
    if id then
      sent[#sent + 1], sent[#sent + 2] = key, id
    end
  end
  return { "now", tx.now, "sent", sent }
end)
