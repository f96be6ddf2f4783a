-- Read a task's state, and ask for a hint when it finishes.
--
-- Arguments: id; from inside a handler, also its task, its attempt's number, and for how many
--   milliseconds it is to count as blocked
-- Reply: state and lane; reason and result, if any. It is empty if there is no such task.
local entry_point = require("entry_point")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

local function note_blocked(task, waiter_id, attempt, for_ms)
  local waiter = waiter_id and tasks.load_if_running(waiter_id, attempt)
  if waiter then
    waiter.blocked_on, waiter.blocked_until = task.id, tx.now + for_ms
  end
end

return entry_point.write(function(args)
  local task = tasks.find(args[1])
  if not task then
    return {}
  elseif not tasks.FINISHED[task.state] then
    task.watched = "1"
    note_blocked(task, unpack(args, 2, 4))
  end
  return text.named({
    state = task.state,
    reason = task.reason,
    lane = task.lane,
    result = strings.get("result", task.id),
  })
end)
