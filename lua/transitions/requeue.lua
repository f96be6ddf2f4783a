-- Puts a task whose attempt has ended back to wait for its next.
local names = require("storage.names")
local readiness = require("scheduling.readiness")
local tx = require("storage.transaction")

local MAX_NEEDS = 32
local MIN_ROOM_WAIT_MS = 1000

local requeue = {}

-- The wait after the `count`th failure or outage. `jitter` is random and below 1.
function requeue.backoff_ms(task, count, jitter)
  local doubled = task.backoff_ms * 2 ^ math.min(count - 1, 40)
  return math.floor(math.min(doubled * (1 + (tonumber(jitter) or 0) / 4), task.max_backoff_ms))
end

-- From now on the task waits for this resource, even if it did not declare the need.
function requeue.add_need(task, name)
  local lane = names.lanes[task.lane]
  if #lane.needs < MAX_NEEDS and not lane.need_positions[name] then
    task.lane = task.lane .. " " .. name
  end
end

function requeue.after(task, delay_ms)
  task.due_at = delay_ms > 0 and tx.now + delay_ms or nil
  readiness.place(task)
end

-- Redis was at maxmemory, and refused a task that the attempt made. That is no failure or deferral.
-- But the waits grow as after failures, because each attempt repeats the work outside steps.
function requeue.until_room(task)
  task.waits_for_room = task.new_steps > 0 and 1 or (task.waits_for_room or 0) + 1
  requeue.after(task, math.max(requeue.backoff_ms(task, task.waits_for_room), MIN_ROOM_WAIT_MS))
end

return requeue
