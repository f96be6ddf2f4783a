-- Read the fleet's counts and metrics. The cost follows queues and handlers, not tasks or needs.
--
-- Reply: now; counts; metrics; paused; queue_labels; resource_labels; unapproved; suspended;
--   handler_labels: "<queue's label> <handler>"; retrying: how many tasks' last attempts failed
--   any_held_builds; paused_handlers, with their ready tasks; step_counts (scheduling/lanes.lua)
--   awaiting_fix: the number of held tasks in each queue
--   overdue_schedules: how many schedules of each queue have a tick that is overdue
--   queues: for each with ready tasks, its name, ready_since, and held (scheduling/waiting.lua)
--   tripped: for each label of resources, the label, and how many breakers are open and probing
local counters = require("storage.counters")
local digits = require("storage.digits")
local entry_point = require("entry_point")
local flags = require("storage.flags")
local indexes = require("storage.indexes")
local sets = require("storage.sets")
local text = require("storage.text")
local ticks = require("scheduling.ticks")
local tx = require("storage.transaction")
local waiting = require("scheduling.waiting")

local function queues()
  local rows = {}
  for queue, blocked in pairs(waiting.blocked()) do
    local row = { name = queue, ready_since = waiting.since(queue), held = text.named(blocked) }
    rows[#rows + 1] = text.named(row)
  end
  return rows
end

local function tripped(labels)
  local rows = {}
  for _, label in ipairs({ counters.OTHER, unpack(labels) }) do
    local key = "tripped:" .. label
    local total = tx.read("ZCARD", key)
    if total > 0 then
      local open = tx.read("ZCOUNT", key, digits[tx.now], "+inf")
      rows[#rows + 1] = text.named({ label = label, open = open, probing = total - open })
    end
  end
  return rows
end

return entry_point.read(function()
  local resource_labels = sets.members("labels:resource")
  return text.named({
    now = tx.now,
    counts = tx.read("HGETALL", "counts"),
    metrics = tx.read("HGETALL", "metrics"),
    paused = sets.members("paused"),
    paused_handlers = text.named(waiting.of_paused_handlers()),
    step_counts = tx.read("HGETALL", "step_counts"),
    queue_labels = sets.members("labels:queue"),
    resource_labels = resource_labels,
    handler_labels = sets.members("labels:handler"),
    any_held_builds = flags.has_rare(flags.HELD_BUILDS),
    retrying = tx.read("ZCARD", indexes.keys.retrying),
    unapproved = tx.read("ZCARD", indexes.keys.unapproved),
    suspended = tx.read("HGETALL", "suspended"),
    awaiting_fix = tx.read("HGETALL", "held_counts"),
    overdue_schedules = text.named(ticks.count_by_queue(tx.now - ticks.OVERDUE_MS)),
    queues = queues(),
    tripped = tripped(resource_labels),
  })
end)
