-- `receipt:KEY` says that a row of an outbox, or a request with an idempotency key, has been
-- enqueued. It has the id of the task.
local strings = require("storage.strings")
local tx = require("storage.transaction")

-- A receipt expires even if its sender dies between deleting the row and releasing the receipt.
local KEPT_MS = 365 * 24 * 3600 * 1000
-- A released receipt stays this long, as another sender may have read the row before its deletion.
local RELEASED_MS = 5 * 60 * 1000
-- The longest that a sender may take. Far below RELEASED_MS, as a new primary's clock may differ.
local MAX_SENDING_MS = 60 * 1000

-- `ERASED` stands for the id of a task that was erased with its tenant.
local receipts = { ERASED = "erased" }

function receipts.task_of(key)
  return strings.get_expiring("receipt", key)
end

function receipts.keep(key, id, kept_ms)
  strings.set_expiring("receipt", key, id, kept_ms or KEPT_MS)
end

function receipts.release(key)
  local id = receipts.task_of(key)
  if id then
    strings.set_expiring("receipt", key, id, RELEASED_MS)
  end
end

-- A sender read a row at `moment`. Could another have sent it since, and the receipt have expired?
function receipts.may_have_expired_since(moment)
  return tx.now - moment > MAX_SENDING_MS
end

return receipts
