-- A task has failed for good, and the handler in its `on_failure` gets a task.
--
-- The field is that handler's lane and the lines of its options, with tabs between. The new task is
-- both a child and a follow-up of the failed one: it finds that in its parents, and belongs to its
-- run. No cap refuses it, but what it starts counts, so it cannot become an endless retry.
local create = require("transitions.create")
local digits = require("storage.digits")
local runs = require("storage.runs")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local NO_ARGUMENTS = "\146\144\128" -- msgpack for [[], {}]

return function(failed, limit)
  local lane, options = string.match(failed.on_failure, "^([^\t]*)\t?(.*)$")
  local lines = string.gsub(options, "\t", "\n") .. "\non_parent_failure run"
  if failed.headers then -- Of two lines with one name, the later counts.
    lines = "headers " .. failed.headers .. "\n" .. lines
  end
  local id
  repeat
    id = "on-failure-" .. digits[tx.ticket()]
  until not tasks.exists(id)
  create.tasks(
    { id, lane, NO_ARGUMENTS, lines, failed.id },
    math.max(limit, tx.work_done + 2),
    failed
  )
  local run = runs.begin(failed)
  failed.on_failure_due, run.creating = nil, run.creating - 1
  return true
end
