-- `last_action:SUBJECT` says what an operator last did to a queue, a breaker or a schedule.
-- A task has its notes for that purpose, and a run has its record.
local strings = require("storage.strings")
local text = require("storage.text")
local tx = require("storage.transaction")

-- The console refuses a form that is older than KEPT_MS. A browser may send a form again for as
-- long as REPEAT_MS, and still get the first answer.
local KEPT_MS, REPEAT_MS = 7 * 24 * 3600 * 1000, 3600 * 1000

local last_actions = {}

-- Call `change`, which returns an outcome and whether it changed anything. `options` has a
-- `request` id, and may have `by` and `seen_at` (see transitions/staleness.lua).
--
-- Returns that outcome, also to a repeat of the request. If another request has changed the subject
-- since `seen_at`, this calls nothing, and returns "acted ACTION WHO".
function last_actions.apply(subject, action, options, change)
  local first_outcome = strings.get_expiring("request", options.request)
  local last = text.fields(strings.get_expiring("last_action", subject) or "")
  if first_outcome then
    return first_outcome
  elseif options.seen_at and last.at and tonumber(last.at) > tonumber(options.seen_at) then
    return "acted " .. last.action .. " " .. (last.by or "")
  end
  local outcome, has_changed = change()
  if has_changed then
    local fields = { action = action, by = options.by, at = tx.now }
    strings.set_expiring("last_action", subject, text.lines(fields), KEPT_MS)
    strings.set_expiring("request", options.request, outcome, REPEAT_MS)
  end
  return outcome
end

return last_actions
