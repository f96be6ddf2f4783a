-- The hash `schedules` holds "name value" lines: the declaration, `last_tick`, `last_task`, and
-- `forget_at`, when it goes if no worker declares it any more. `schedule_calls` holds the call that
-- each one enqueues, so that a person can run it without its code.
local hashes = require("storage.hashes")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

-- Each declaration looks at a few others, so forgotten schedules never pile up.
local SAMPLE = 4

local schedules = {}

function schedules.find(name)
  local schedule = text.fields(hashes.get("schedules", name) or "")
  return (tonumber(schedule.forget_at) or 0) >= tx.now and schedule or nil
end

function schedules.save(name, schedule)
  hashes.set("schedules", name, text.lines(schedule))
end

function schedules.save_call(name, call)
  hashes.set("schedule_calls", name, call)
end

-- Is its last task unfinished?
function schedules.is_running(schedule)
  local last = schedule.last_task and tasks.load(schedule.last_task)
  return last and not tasks.FINISHED[last.state]
end

function schedules.forget_undeclared()
  local sample = tx.read("HRANDFIELD", "schedules", SAMPLE, "WITHVALUES") or {}
  for i = 1, #sample, 2 do
    if tonumber(text.fields(sample[i + 1]).forget_at) < tx.now then
      hashes.set("schedules", sample[i], nil)
      schedules.save_call(sample[i], nil)
    end
  end
end

return schedules
