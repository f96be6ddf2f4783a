-- Detects that Redis has lost data: a worker's record is missing, although no reaper removed it.
local adopt = require("transitions.adopt")
local events = require("storage.events")
local hashes = require("storage.hashes")
local strings = require("storage.strings")
local tx = require("storage.transaction")

local REMEMBER_MS = 24 * 3600 * 1000
-- Every worker notices a loss within about this time, and together they emit one event.
local SAME_LOSS_MS = 15000

local data_loss = {}

function data_loss.note_removal(id)
  strings.set_expiring("removed", id, "1", REMEMBER_MS)
end

-- Has Redis lost the record of a worker that joins again? `ticket` is the namespace's ticket at the
-- worker's last join, and `silent_ms` is the time since Redis last knew the worker.
function data_loss.has_lost_worker(id, ticket, silent_ms)
  local was_removed = strings.get_expiring("removed", id)
  strings.delete("removed:" .. id)
  -- An earlier release's reaper leaves no note.
  local would_have_note = silent_ms < REMEMBER_MS and not adopt.any_earlier_workers()
  return tx.stored_ticket < ticket or would_have_note and not was_removed
end

function data_loss.announce(id)
  if (hashes.number("meta", "data_lost_at") or 0) + SAME_LOSS_MS < tx.now then
    hashes.set("meta", "data_lost_at", tx.now)
    events.emit("data_lost", id)
  end
end

return data_loss
