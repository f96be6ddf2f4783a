-- Count the schedules that have an overdue tick.
--
-- Reply: each queue that has any, and how many
local entry_point = require("entry_point")
local text = require("storage.text")
local ticks = require("scheduling.ticks")
local tx = require("storage.transaction")

return entry_point.read(function()
  return text.named(ticks.count_by_queue(tx.now - ticks.OVERDUE_MS))
end)
