-- Write the options that are in force to `resources` and `resource_patterns`.
--
-- Within a declaration, a name takes its own options, or else those of the narrowest pattern. The
-- safest of all declarations' options are in force. So one app's "llm:big" cannot escape the limit
-- of another app's "llm:*".
local declarations = require("storage.declarations")
local hashes = require("storage.hashes")
local parking = require("scheduling.parking")
local patterns = require("scheduling.patterns")
local safest = require("scheduling.safest")
local tx = require("storage.transaction")

-- Each entry ends with this line. One without it was written by an earlier release.
local MARK = "settled 1"

local settle_resources = {}

-- Options as "name value", in a fixed order, with a separator between them.
function settle_resources.encode(options, separator)
  local list = {}
  for name, value in pairs(options) do
    list[#list + 1] = string.format(type(value) == "number" and "%s %.0f" or "%s %s", name, value)
  end
  table.sort(list)
  return table.concat(list, separator)
end

local stored = tx.memo(function()
  local found = hashes.all("resources")
  for pattern, lines in pairs(hashes.all("resource_patterns")) do
    found[pattern] = lines
  end
  return found
end)

-- The lines of the entries that an earlier release has written, by name.
function settle_resources.written_by_others()
  local found = {}
  for name, lines in pairs(stored("")) do
    found[name] = not string.find(lines, MARK, 1, true) and lines or nil
  end
  return found
end

local function source_of(declaration)
  local stated = declarations.resources(declaration)
  return {
    resources = stated,
    patterns = patterns.among(stated),
    is_live = not declaration.idle_since,
  }
end

-- Other declarations' patterns that overlap this one (see `patterns.cross`), as words, or nil.
local function crossing(sources, pattern)
  local found, seen = {}, {}
  for _, source in ipairs(sources) do
    for _, other in ipairs(source.resources[pattern] and {} or source.patterns) do
      found[#found + 1] = not seen[other] and patterns.cross(pattern, other) and other or nil
      seen[other] = true
    end
  end
  table.sort(found)
  return found[1] and table.concat(found, " ")
end

-- Limits count even if their app has no worker. For the breaker, live apps' options come first.
local function options_of(sources, name)
  local all, live = {}, {}
  for _, source in ipairs(sources) do
    local options = patterns.look_up(source.resources, source.patterns, name)
    all[#all + 1], live[#live + 1] = options, source.is_live and options or nil
  end
  local merged = safest.breaker(live[1] and live or all, safest.limits(all, {}))
  for _, source in ipairs(sources) do
    -- Workers ask for calls of a probe function by the name that they declared.
    local own = (source.is_live or not live[1]) and source.resources[name]
    if own and own.probe_timeout_ms then
      merged.probe_timeout_ms = math.max(merged.probe_timeout_ms or 0, own.probe_timeout_ms)
    end
  end
  merged.crosses = patterns.is_pattern(name) and crossing(sources, name) or nil
  merged.has_crossing = merged.crosses and 1
  return merged
end

local function write(name, lines)
  if stored("")[name] ~= lines then
    hashes.set(patterns.is_pattern(name) and "resource_patterns" or "resources", name, lines)
    parking.schedule_recheck()
  end
end

function settle_resources.apply(list)
  local sources, declared = {}, {}
  for i, declaration in ipairs(list) do
    sources[i] = source_of(declaration)
    for name in pairs(sources[i].resources) do
      declared[name] = true
    end
  end
  for name in pairs(declared) do
    local lines = settle_resources.encode(options_of(sources, name), "\n")
    write(name, lines == "" and MARK or lines .. "\n" .. MARK)
  end
  for name in pairs(stored("")) do
    if not declared[name] then
      write(name, nil)
    end
  end
  parking.recheck_limits()
end

return settle_resources
