-- Workers of releases before 2.0 have no declarations. They overwrite the options in force when
-- they join. This module gathers what they wrote into one declaration, which counts beside the
-- others.
--
-- That declaration lasts while such a worker lives. After that, each resource is dropped from it
-- when an app declares that name. The rest is dropped once an app declares every handler that was
-- published, which shows that all apps are upgraded. In case a handler was removed for good, it is
-- also dropped after `KEEP_MS`.
local declarations = require("storage.declarations")
local groups = require("storage.groups")
local hashes = require("storage.hashes")
local safest = require("scheduling.safest")
local sets = require("storage.sets")
local settle_resources = require("transitions.settle_resources")
local settle_retention = require("transitions.settle_retention")
local text = require("storage.text")
local tx = require("storage.transaction")

local KEEP_MS = 7 * 24 * 3600 * 1000
local EARLIER = declarations.EARLIER

local adopt = {}

function adopt.any_earlier_workers()
  for _, id in ipairs(sets.members("groups")) do
    if not declarations.find(id) and groups.has_workers(id) then
      return true
    end
  end
  return false
end

local function save_resources(earlier, resources)
  local lines = {}
  for name, options in pairs(resources) do
    lines[#lines + 1] = name .. " " .. settle_resources.encode(options, " ")
  end
  table.sort(lines)
  return declarations.set_part(earlier, "resources", table.concat(lines, "\n"))
end

local function add_resources(earlier, written)
  local resources = declarations.resources(earlier)
  for name, lines in pairs(written) do
    local options = text.numbers(lines)
    local both = { options, resources[name] }
    resources[name] = safest.breaker(both, safest.limits(both, {}))
    resources[name].probe_timeout_ms = options.probe_timeout_ms
  end
  save_resources(earlier, resources)
end

local function add_retention(earlier, lines)
  local before = declarations.part(earlier, "retention")
  local both = { text.numbers(lines), before ~= "" and text.numbers(before) or nil }
  local longest = safest.retention(both, settle_retention.defaults())
  declarations.set_part(earlier, "retention", text.lines(longest))
end

-- Add what earlier releases have written since the last call. Returns whether there was anything.
function adopt.take_in()
  local resources, retention =
    settle_resources.written_by_others(), settle_retention.written_by_others()
  local earlier = declarations.find(EARLIER)
  local is_first = not hashes.get("meta", "settled_at") and tx.read("EXISTS", "handlers") == 1
  local has_begun = (not earlier or earlier.idle_since) and adopt.any_earlier_workers()
  if not (next(resources) or retention or is_first or has_begun) then
    return false
  end
  earlier = declarations.begin({ group = EARLIER, app = EARLIER })
  add_resources(earlier, resources)
  if retention then
    add_retention(earlier, retention)
  end
  declarations.set_part(earlier, "unclaimed", table.concat(tx.read("HKEYS", "handlers"), " "))
  return true
end

function adopt.has_expired(earlier)
  return earlier.idle_since + KEEP_MS <= tx.now
end

-- Once no earlier worker is left, drop what apps now declare. Returns whether that is all handlers.
function adopt.hand_over(earlier)
  local resources, claimed, unclaimed = declarations.resources(earlier), {}, {}
  for _, other in ipairs(declarations.list()) do
    if other ~= earlier then
      for name in pairs(declarations.resources(other)) do
        resources[name] = nil
      end
      for name in pairs(declarations.handlers(other)) do
        claimed[name] = true
      end
    end
  end
  for _, name in ipairs(text.words(declarations.part(earlier, "unclaimed"))) do
    unclaimed[#unclaimed + 1] = not claimed[name] and name or nil
  end
  save_resources(earlier, resources)
  declarations.set_part(earlier, "unclaimed", table.concat(unclaimed, " "))
  return #unclaimed == 0
end

return adopt
