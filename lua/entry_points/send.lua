-- Send a task a signal. It is kept until the handler receives it.
--
-- It is taken at maxmemory too: it lets a task finish, and a task's unread signals are bounded.
--
-- Arguments: id, the signal's name, its value, a key, and lines with an operator's `by` and
--   `seen_at`; then, from a handler, its task's id and attempt. A key that has been used changes
--   nothing.
-- Reply: "ok" | "not_found" | "full" | "stale", if that attempt is over |
--   "replaced", if the task was enqueued after `seen_at` |
--   the state in which the task has finished
local dropped = require("storage.dropped")
local entry_point = require("entry_point")
local events = require("storage.events")
local signals = require("storage.signals")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")
local waits = require("scheduling.waits")

local REPEAT_MS = 5 * 60 * 1000

-- A task with `keep=False` may be dropped, along with its keys, before a repeat of this call comes.
-- So its signals' keys are also kept apart, under this name.
local function request_for(id, key)
  return "signal-" .. redis.sha1hex(id .. " " .. key)
end

return entry_point.write(function(args)
  local id, name, value, key, lines, sender, attempt = unpack(args)
  local task, options = tasks.find(id), text.fields(lines)
  if sender and not tasks.load_if_running(sender, attempt) then
    return "stale"
  elseif not task and dropped.has(id) then
    return strings.get_expiring("request", request_for(id, key)) and "ok" or "completed"
  elseif not task then
    return "not_found"
  elseif options.seen_at and task.enqueued_at > tonumber(options.seen_at) then
    return "replaced"
  elseif signals.has_key(task, key) then
    return "ok"
  elseif tasks.FINISHED[task.state] then
    return task.state
  elseif not signals.has_room(task, value) then
    return "full"
  end
  signals.add(task, { name = name, value = value, ticket = tx.ticket(), at = tx.now }, key)
  waits.signal_arrived(task, name)
  if task.drop then
    strings.set_expiring("request", request_for(id, key), id, REPEAT_MS)
  end
  if options.by then
    events.about_task("task_signalled", task, { by = options.by })
  end
  return "ok"
end)
