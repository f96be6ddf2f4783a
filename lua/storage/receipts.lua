-- `receipt:KEY` says that a row of an outbox has been sent, and holds the id of its task.
local strings = require("storage.strings")
local tx = require("storage.transaction")

-- A sender that dies between deleting its row and releasing the receipt must not leave it for ever.
local KEPT_MS = 365 * 24 * 3600 * 1000
-- Another sender may have read the row just before it was deleted, and still be about to send it.
local RELEASED_MS = 5 * 60 * 1000
-- Well under RELEASED_MS, because the clock of a new primary may differ.
local MAX_SENDING_MS = 60 * 1000

local receipts = {}

function receipts.task_of(key)
  return strings.get_expiring("receipt", key)
end

function receipts.keep(key, id)
  strings.set_expiring("receipt", key, id, KEPT_MS)
end

function receipts.release(key)
  local id = receipts.task_of(key)
  if id then
    strings.set_expiring("receipt", key, id, RELEASED_MS)
  end
end

-- If a row existed at this time, could it have been sent and deleted since, and its receipt gone?
function receipts.may_have_expired_since(moment)
  return tx.now - moment > MAX_SENDING_MS
end

return receipts
