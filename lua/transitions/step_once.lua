-- The rule for a step's `once` (see step_tries.lua).
--
-- The step's row is stored as it starts, with the line `once`. A step that has such a row never
-- starts again. If its try ends with neither a result nor an error, the row gets `in_doubt`.
-- It also gets `started_in`, because the replay that ends the row replaces its `attempt`.
local steps = require("storage.steps")
local store_step = require("transitions.store_step")

local step_once = {}

local function put_in_doubt(task, step)
  step.in_doubt, step.started_in = "1", step.started_in or step.attempt
  steps.amend(task, step)
end

function step_once.check(task, try, terms)
  if not terms.once then
    return nil
  end
  local step = steps.load(task, try.key)
  if step and step.once then
    put_in_doubt(task, step)
    return { refused = "once" }
  elseif not (step or store_step.require_room(task)) then
    return { refused = "no_room" }
  end
end

function step_once.take(task, try, terms, lines)
  if terms.once then
    local step = store_step.open(task, try.key, lines)
    step.once, try.once = "1", "1"
    steps.save(task, step)
  end
end

function step_once.release(task, try, ending)
  local has_no_outcome = ending.outcome == "cut_short" or ending.outcome == "cancelled"
  local step = try.once and has_no_outcome and steps.load(task, try.key)
  if step then
    put_in_doubt(task, step)
  end
end

-- An attempt would forget the step, so that it runs again. Its error stays instead. If the handler
-- had cancelled it, nobody knows what it did, so its row is open again for a replay to say so.
function step_once.keep(task, step)
  if step.cancelled then
    step.cancelled, step.failed, step.ended_at, step.after, step.value = nil, nil, nil, nil, ""
    put_in_doubt(task, step)
  end
end

return step_once
