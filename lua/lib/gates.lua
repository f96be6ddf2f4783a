-- Date gates and backoffs falling due.
local indexes = require("indexes")
local lost = require("lost")
local ns = require("ns")
local states = require("states")

local GATED = indexes.key("gated")

local gates = {}

-- Make a step's worth of due tasks ready. Scripts do so before they add to lanes, which keeps lanes
-- in order of ready time.
function gates.open_due()
  for _, entry in ipairs(indexes.up_to("gated", ns.now, ns.STEP)) do
    local task = lost.task_at("gated", entry)
    if task then
      states.replace(task)
      task.ready_at = states.due(task)
    end
  end
end

function gates.next_due()
  return indexes.earliest(GATED)
end

return gates
