-- A task has failed for good. Create a task for the handler in its field `on_failure`.
--
-- The field has that handler's lane and the lines of its options, separated by tabs. The new task
-- is a child of the failed one, to find it in its parents, and a follow-up, to join its run. No cap
-- refuses it, but the tasks that it starts count, so it cannot retry for ever.
local create = require("transitions.create")
local digits = require("storage.digits")
local dropped = require("storage.dropped")
local key_seeds = require("storage.key_seeds")
local runs = require("storage.runs")
local tx = require("storage.transaction")

local NO_ARGUMENTS = "\146\144\128" -- msgpack for [[], {}]

return function(failed, limit)
  local lane, options = string.match(failed.on_failure, "^([^\t]*)\t?(.*)$")
  local lines = string.gsub(options, "\t", "\n") .. "\non_parent_failure run"
  if failed.headers then -- The handler's own line comes later, and so overrides this.
    lines = "headers " .. failed.headers .. "\n" .. lines
  end
  -- A task that is retried may fail again, and each failure's steps need keys of their own.
  failed.on_failure_count = failed.on_failure_count + 1
  lines = lines .. key_seeds.line(failed, "failure " .. digits[failed.on_failure_count])
  local id
  repeat
    id = "on-failure-" .. digits[tx.ticket()]
  until not dropped.or_stored(id)
  create.tasks(
    { id, lane, NO_ARGUMENTS, lines, failed.id },
    math.max(limit, tx.work_done + 2),
    failed
  )
  local run = runs.begin(failed)
  failed.on_failure_due, run.creating = nil, run.creating - 1
  return true
end
