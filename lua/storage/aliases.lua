-- A call may make no task of its own, as when its unique key is taken. `alias:<id>` then maps the
-- call's id to the task that stands for it, so that other calls can still name that id in `after`.
local strings = require("storage.strings")

-- An alias must last until the call's batch has ended or been sent again. Follow-ups may have to
-- wait for a worker.
local KEPT_MS, FOLLOWUP_KEPT_MS = 3600 * 1000, 7 * 24 * 3600 * 1000

local aliases = {}

function aliases.get(id)
  return strings.get_expiring("alias", id)
end

function aliases.set(id, holder, is_followup)
  strings.set_expiring("alias", id, holder, is_followup and FOLLOWUP_KEPT_MS or KEPT_MS)
end

return aliases
