-- Find the direct subtasks that a cancel of some tasks would reach, or has reached.
--
-- Arguments: "" for those that are unfinished, or a time for those that were cancelled with their
--   spawners since; the score at which to go on among the first task's subtasks; ids
-- Reply: found, their ids; done, how many of the ids it got through; from, the score for the next
local entry_point = require("entry_point")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")
local walk = require("storage.walk")

local LIMIT = 4 * tx.SLICE

return entry_point.read(function(args)
  local since, from, found, done = tonumber(args[1]), tonumber(args[2]), {}, 0

  local function is_wanted(subtask)
    if since then
      return subtask.revive_with_spawner and subtask.finished_at >= since
    end
    return not tasks.FINISHED[subtask.state]
  end

  local function visit(spawner_id, id)
    local spawner, subtask = tasks.find(spawner_id), tasks.find(id)
    if subtask and is_wanted(subtask) and tasks.is_own_subtask(subtask, spawner) then
      found[#found + 1] = id
    end
  end

  for at = 3, #args do
    from = walk("subtasks:" .. args[at], from or 0, LIMIT, visit, args[at])
    if from then
      break
    end
    done = done + 1
  end
  return { "found", found, "done", done, "from", from or 0 }
end)
