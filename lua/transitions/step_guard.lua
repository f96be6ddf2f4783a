-- The rule that lets a step with `once` or `undo` finish although its task is cancelled (see
-- step_tries.lua). Cutting it short would leave an effect in doubt, or with no undo.
--
-- The task's `guarded_steps` counts those that are running. While it has any, a revoked attempt may
-- still write, and its worker does not stop it.
local text = require("storage.text")
local tries = require("storage.tries")

local step_guard = {}

-- Does this write start a step inside a guarded one? That one cannot finish without it.
function step_guard.encloses(task, write)
  for _, try in ipairs(tries.around(task, text.fields(write.terms or "").within)) do
    if try.guarded then
      return true
    end
  end
  return false
end

function step_guard.take(task, try, terms)
  if terms.guarded then
    try.guarded, task.guarded_steps = "1", (task.guarded_steps or 0) + 1
  end
end

function step_guard.release(task, try)
  if try.guarded then
    task.guarded_steps = task.guarded_steps > 1 and task.guarded_steps - 1 or nil
  end
end

return step_guard
