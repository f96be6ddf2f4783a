-- Store follow-ups ahead of an attempt's ending (see transitions/follow_ups.lua).
--
-- Arguments: id, token, number of follow-ups in all, number sent before these; then calls
-- Reply: "ok" | "refused": the claim is over, or the ending will find that they pass a cap
local budgets = require("transitions.budgets")
local entry_point = require("entry_point")
local follow_ups = require("transitions.follow_ups")
local tasks = require("storage.tasks")

return entry_point.write(function(args)
  local task, total, sent =
    tasks.load_if_claimed_by(args[1], args[2]), tonumber(args[3]), tonumber(args[4])
  if not task or task.revoked or budgets.lacks_room(task, total) then
    return "refused"
  elseif follow_ups.staged_count(task) == sent then
    follow_ups.stage(task, args, 5)
  end
  return "ok"
end, "newer closed")
