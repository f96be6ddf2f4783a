-- Approve tasks that wait for a person.
--
-- ARGV: a request id, so that a repeat does not answer the task's next question; note; ids
-- Verdicts (see lib/batch.lua): "ok" | "not_found" | "wrong_state", state
local batch = require("batch")
local notes = require("notes")
local states = require("states")

local request, note = ARGV[1], ARGV[2]

return batch(3, function(task)
  if task.request ~= request then
    if not (task.approval and task.state == "pending") then
      return "wrong_state", task.state
    end
    task.request, task.approval = request, nil
    notes.add(task, "approve", note)
    states.replace(task)
  end
  return "ok"
end)
