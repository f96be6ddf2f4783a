-- An attempt has completed. Store its result, and tell whatever waits for the task.
local backlog = require("scheduling.backlog")
local counters = require("storage.counters")
local digits = require("storage.digits")
local drop = require("transitions.drop")
local events = require("storage.events")
local finish = require("transitions.finish")
local holds = require("storage.holds")
local indexes = require("storage.indexes")
local measure = require("transitions.measure")
local retrying = require("storage.retrying")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local COMPLETED = indexes.keys.completed
local LARGE_RESULT_BYTES = 1024
local GUESSED_OUTPUT_BYTES = 32 * 1024 -- The record does not say how much was printed.

local function forget_failures(task)
  task.error_kind = nil
  retrying.remove(task)
  tasks.forget_outages(task)
  holds.resolve(task)
end

-- `task` is as `tasks.peek` gives it. Its index `entry` has been taken out of `running`.
return function(id, task, entry, sums, result)
  if task.drop and drop.if_plain(id, task, sums) then
    return finish.announce(id, task)
  end
  local now = digits[tx.now]
  counters.move(sums, task.state, "completed", 1)
  if task.run then
    local loaded = tasks.load(id)
    states.count_in_run(loaded, "completed")
    finish.review_subtasks(loaded)
  end
  tasks.write(id, { "state", "completed", "finished_at", now })
  sorted_sets.add(COMPLETED, entry, now)
  if result ~= "" and not task.drop then
    strings.set("result", id, result)
  end
  if task.has_history or task.index then -- Format 1 stores even an implied index.
    forget_failures(tasks.load(id))
  end
  if task.unread and task.unread + 0 > 0 then
    events.about_task("signals_unread", tasks.load(id), { count = task.unread })
  end
  if task.has_steps or task.stream_cursor or #result > LARGE_RESULT_BYTES then
    local output_bytes = task.stream_cursor and GUESSED_OUTPUT_BYTES or 0
    measure.tally(#result + (task.step_bytes or 0) + (task.stream_bytes or 0) + output_bytes)
  end
  finish.announce(id, task)
  if task.holding then
    backlog.add(id)
  end
  if task.drop then
    drop.when_free(tasks.load(id))
  end
end
