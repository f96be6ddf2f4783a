-- Passes what a running attempt reports on to breakers: progress, a healthy resource or an outage.
local names = require("storage.names")
local tasks = require("storage.tasks")
local text = require("storage.text")
local verdicts = require("scheduling.verdicts")

local MAX_DOING_WITHOUT = 32

local evidence = {}

-- The attempt has stored a step, changed its checkpoint or called `healthy`.
function evidence.progress(task)
  task.has_progressed = "1"
  tasks.forget_outages(task)
  for _, need in ipairs(names.lanes[task.lane].needs) do
    verdicts.progress(need, task)
  end
end

local function doing_without_others(task, name)
  local others = {}
  for _, each in ipairs(text.words(task.doing_without)) do
    others[#others + 1] = each ~= name and #others < MAX_DOING_WITHOUT and each or nil
  end
  return others
end

function evidence.healthy(task, name)
  local others = doing_without_others(task, name)
  task.doing_without = others[1] and table.concat(others, " ")
  evidence.progress(task)
  verdicts.healthy(name, task)
end

-- The attempt has met an outage and goes on without the resource. `is_news` is false in a replay,
-- so that the breaker does not count the outage twice.
function evidence.outage(task, name, retry_after_ms, is_news)
  task.doing_without = table.concat({ name, unpack(doing_without_others(task, name)) }, " ")
  if is_news then
    verdicts.outage(name, task, {}, retry_after_ms, true)
  end
end

return evidence
