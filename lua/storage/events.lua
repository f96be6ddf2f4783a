-- The capped stream `events`, which tells operators what has happened. It has no users' values.
local digits = require("storage.digits")
local names = require("storage.names")
local text = require("storage.text")
local tx = require("storage.transaction")

local MAX_EVENTS = "10000"

local events = {}

local get_events = tx.table(function(list, prefix)
  for _, fields in ipairs(list) do
    tx.send("XADD", prefix .. "events", "MAXLEN", "~", MAX_EVENTS, "*", unpack(text.named(fields)))
  end
end)

function events.emit(kind, subject, details)
  local fields = details or {}
  fields.kind, fields.subject, fields.at = kind, subject, digits[tx.now]
  table.insert(get_events(), fields)
end

function events.about_task(kind, task, details)
  local lane, fields = names.lanes[task.lane], details or {}
  fields.queue, fields.name, fields.tenant = lane.queue, lane.handler, task.tenant
  events.emit(kind, task.id, fields)
end

-- Add the operator's name to the events that this call has emitted about `subject`.
function events.sign(subject, by)
  for _, fields in ipairs(get_events()) do
    if fields.subject == subject then
      fields.by = by
    end
  end
end

local get_cascades = tx.table(function(counts)
  for cause, count in next, counts do
    events.emit("dependants_failed", cause, { count = count })
  end
end)

-- Count a task that has failed because the task `cause` did. A call emits one event for all such
-- tasks, so that a wide cascade cannot push the first failure out of the stream.
function events.cascade(cause)
  local counts = get_cascades()
  counts[cause] = (counts[cause] or 0) + 1
end

return events
