-- Read one schedule.
--
-- Arguments: its id; "with_call", or ""
-- Reply: now; lines and call, if there is such a schedule
local entry_point = require("entry_point")
local schedules = require("storage.schedules")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local id, reply = args[1], { now = tx.now }
  local schedule = schedules.find(id)
  if schedule and not schedules.is_retired(schedule) then
    reply.lines, reply.call = text.lines(schedule), args[2] ~= "" and schedules.call(id, schedule)
  end
  return text.named(reply)
end)
