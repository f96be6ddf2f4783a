-- Approve, reject, cancel, purge or retry tasks, or cancel or retry runs. A repeat of the request
-- changes nothing, and answers as before.
--
-- Arguments: a request id; action, note and options (see transitions/operator.lua); ids
-- Reply: results, as operator.lua gives them; unfinished, if `propagate` has more to do for the
--   request
local backlog = require("scheduling.backlog")
local entry_point = require("entry_point")
local operator = require("transitions.operator")
local propagate = require("transitions.propagate")
local strings = require("storage.strings")
local text = require("storage.text")

-- Far longer than a client goes on repeating a call. A browser may send a form again much later.
local CALL_MS, FORM_MS = 5 * 60 * 1000, 3600 * 1000

return entry_point.write(function(args)
  local request, action, note, options = unpack(args, 1, 4)
  local own_backlog, results = backlog.of_request(request), strings.get_expiring("request", request)
  if not results then
    results = operator.apply(action, note, options, args, 5)
    local is_form = text.fields(options).seen_at
    strings.set_expiring("request", request, results, is_form and FORM_MS or CALL_MS)
    propagate.recent(own_backlog, 1)
  end
  return text.named({ results = results, unfinished = not backlog.is_empty(own_backlog) })
end)
