-- Read a task's state, and ask for a hint when it finishes.
--
-- Arguments: id; from inside a handler, also its task, its attempt's number, and for how many
--   milliseconds it is to count as blocked
-- Reply: state; lane, reason and result, if any. It is empty if there is no such task, and has only
--   `behind` if the task cannot start until the waiting one has ended.
local dropped = require("storage.dropped")
local entry_point = require("entry_point")
local sequence_line = require("scheduling.sequence_line")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.write(function(args)
  local task = tasks.find(args[1])
  if not task then
    return dropped.has(args[1]) and { "state", "completed" } or {}
  elseif not tasks.FINISHED[task.state] then
    local waiter = args[2] and tasks.load_if_running(args[2], args[3])
    if waiter and sequence_line.is_behind(task, waiter) then
      return { "behind", 1 }
    elseif waiter then
      waiter.blocked_on, waiter.blocked_until = task.id, tx.now + args[4]
    end
    task.watched = "1"
  end
  return text.named({
    state = task.state,
    reason = task.reason,
    lane = task.lane,
    result = strings.get("result", task.id),
  })
end)
