-- Give a worker a slice of the schedules that are due. Other workers may get the same ones, and
-- fire_schedules.lua lets one of them through.
--
-- Arguments: a random whole number
-- Reply: now; next_look, if there is any schedule; due, with the id, the lines and the packed call
--   of each. The call is "" if the schedule is in code and no live worker declares it.
local declare_schedule = require("transitions.declare_schedule")
local entry_point = require("entry_point")
local schedules = require("storage.schedules")
local text = require("storage.text")
local ticks = require("scheduling.ticks")
local tx = require("storage.transaction")

local function describe(id, schedule)
  local may_fire = true
  if not schedule.is_put then
    may_fire = select(2, declare_schedule.refresh(id, schedule))
    schedules.save(id, schedule)
  end
  return { id, text.lines(schedule), may_fire and schedules.call(id, schedule) or "" }
end

return entry_point.write(function(args)
  local due, bytes = {}, 0
  for _, look in ipairs(ticks.due(tonumber(args[1]))) do
    local id, queue = unpack(look)
    local schedule = schedules.find(id)
    if not (schedule and schedule.listed_in == queue) then -- It has been forgotten.
      ticks.drop(id, queue)
    elseif bytes < tx.SLICE_BYTES then
      due[#due + 1] = describe(id, schedule)
      bytes = bytes + #due[#due][3]
    end
  end
  local next_look = ticks.next_look()
  return text.named({ now = tx.now, next_look = next_look < math.huge and next_look, due = due })
end)
