-- Find the direct subtasks that cancelling some tasks also cancels, or the children that it fails.
--
-- Arguments: "subtasks" or "children"; "" to predict a cancel, or a time to see what cancels have
--   done since; the last reply's `from`, or 0; the ids of the cancelled tasks
-- Reply: found, their ids; done, how many of the ids it finished; from, where to resume in the next
local entry_point = require("entry_point")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")
local walk = require("storage.walk")

local LIMIT = 4 * tx.SLICE

local is_reached = {}

function is_reached.subtasks(task, spawner_id, since)
  if not tasks.is_own_subtask(task, tasks.find(spawner_id)) then
    return false
  elseif since then
    return task.revive_with_spawner and task.finished_at >= since
  end
  return not tasks.FINISHED[task.state]
end

function is_reached.children(task, parent_id, since)
  if since then
    local has_failed = task.reason == "dependency_failed" and task.failed_parent == parent_id
    return has_failed and task.finished_at >= since
  end
  return task.state == "pending" and task.awaiting and task.on_parent_failure ~= "run"
end

return entry_point.read(function(args)
  local relation, since, from, found, done = args[1], tonumber(args[2]), tonumber(args[3]), {}, 0

  local function visit(above, id)
    local task = tasks.find(id)
    if task and is_reached[relation](task, above, since) then
      found[#found + 1] = id
    end
  end

  for at = 4, #args do
    from = walk(relation .. ":" .. args[at], from or 0, LIMIT, visit, args[at])
    if from then
      break
    end
    done = done + 1
  end
  return { "found", found, "done", done, "from", from or 0 }
end)
