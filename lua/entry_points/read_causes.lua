-- Read why tasks are held, for the causes that have held a task longest.
--
-- Arguments: how many causes
-- Reply: total, the number of all causes; causes, each with its cause, count and since. Each also
--   has one of its tasks' id, lane, can_choose, and last_attempt, which is a row of history.
local entry_point = require("entry_point")
local indexes = require("storage.indexes")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

-- Until housekeeping has run, a cause may list tasks that release 1.1 has cancelled.
local SAMPLES_TRIED = 8

local function describe(cause, since)
  local key = indexes.keys["held:" .. cause]
  for _, entry in ipairs(sorted_sets.members_up_to(key, math.huge, SAMPLES_TRIED)) do
    local task = tasks.find((indexes.parse(entry)))
    if task and task.index == "held" then
      return text.named({
        cause = cause,
        count = tx.read("ZCARD", key),
        since = since,
        id = task.id,
        lane = task.lane,
        can_choose = task.can_choose,
        last_attempt = tx.read("LINDEX", "history:" .. task.id, -1),
      })
    end
  end
end

return entry_point.read(function(args)
  local causes, rows = sorted_sets.range("causes", nil, args[1] + 0), {}
  for i = 1, #causes, 2 do
    rows[#rows + 1] = describe(causes[i], causes[i + 1])
  end
  local total = tx.read("ZCARD", "causes") - (#causes / 2 - #rows)
  return text.named({ total = total, causes = rows })
end)
