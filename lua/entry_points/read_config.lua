-- Read the declarations, and what is in force.
--
-- Reply: declarations: for each, its app, build, workers, idle_since and the parts that are text
--   (see storage/declarations.lua); resources and patterns, the names and lines in force;
--   retention and default_retention, as lines
local declarations = require("storage.declarations")
local digits = require("storage.digits")
local entry_point = require("entry_point")
local sets = require("storage.sets")
local settle_retention = require("transitions.settle_retention")
local text = require("storage.text")
local tx = require("storage.transaction")

local function live_workers(group)
  return tx.read("ZCOUNT", "members:" .. group, digits[tx.now], "+inf")
end

local function earlier_workers()
  local count = 0
  for _, group in ipairs(sets.members("groups")) do
    count = count + (declarations.find(group) and 0 or live_workers(group))
  end
  return count
end

return entry_point.read(function()
  local rows = {}
  for i, each in ipairs(declarations.list()) do
    local row = { app = each.app, build = each.build, idle_since = each.idle_since }
    row.workers = each.id == declarations.EARLIER and earlier_workers() or live_workers(each.id)
    for _, part in ipairs({ "resources", "retention", "handlers", "schedules" }) do
      row[part] = declarations.part(each, part)
    end
    rows[i] = text.named(row)
  end
  return text.named({
    declarations = rows,
    resources = tx.read("HGETALL", "resources"),
    patterns = tx.read("HGETALL", "resource_patterns"),
    retention = settle_retention.stored("meta"),
    default_retention = text.lines(settle_retention.defaults()),
  })
end)
