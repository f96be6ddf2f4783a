-- Take an erased tenant's name out of usage and limits. No amount is lost.
--
-- Arguments: resources whose overrides and spending go, as words; then, for each row of usage to
--   rename, its day, the row and its new name
-- Reply: "ok"
local entry_point = require("entry_point")
local overrides = require("scheduling.overrides")
local parking = require("scheduling.parking")
local resource_budgets = require("scheduling.resource_budgets")
local text = require("storage.text")
local usage = require("storage.usage")

return entry_point.write(function(args)
  for _, name in ipairs(text.words(args[1])) do
    overrides.remove(name)
    resource_budgets.forget(name)
    parking.schedule_recheck()
  end
  for at = 2, #args, 3 do
    usage.move(args[at] + 0, args[at + 1], args[at + 2])
  end
  return "ok"
end)
