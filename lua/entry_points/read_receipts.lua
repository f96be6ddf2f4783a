-- Find which rows of an outbox have been sent.
--
-- Arguments: the rows' keys, at most one slice
-- Reply: now; sent, the key and the task's id of each row that has a receipt
local entry_point = require("entry_point")
local receipts = require("storage.receipts")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.read(function(keys)
  local sent = {}
  for _, key in ipairs(keys) do
    sent[key] = receipts.task_of(key)
  end
  return text.named({ now = tx.now, sent = text.named(sent) })
end)
