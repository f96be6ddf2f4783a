-- The options in force for a resource, by its name or by a pattern with one `*`.
--
-- They are worked out when declarations change (see transitions/settle_resources.lua), so a claim
-- reads one entry however many apps there are. Limits that were set at run time then replace
-- declared ones (see overrides.lua).
local declarations = require("storage.declarations")
local defaults = require("storage.defaults")
local hashes = require("storage.hashes")
local overrides = require("scheduling.overrides")
local patterns = require("scheduling.patterns")
local safest = require("scheduling.safest")
local text = require("storage.text")
local tx = require("storage.transaction")

local DEFAULTS = { __index = defaults.resource }

local resources = {}

local read_all = tx.memo(hashes.all)

function resources.is_declared(name)
  return hashes.get("resources", name) ~= nil
end

-- The narrowest declared pattern that matches a name, and its options as lines. Nil if none does.
function resources.pattern_of(name)
  local best, fields
  for pattern, lines in pairs(read_all("resource_patterns")) do
    if patterns.matches(pattern, name) and (not best or patterns.is_narrower(pattern, best)) then
      best, fields = pattern, lines
    end
  end
  return best, fields
end

-- Lower each limit in `options` to the safest in `list`, which must include `options`.
local function lower_limits(options, list)
  for option, value in pairs(safest.limits(list, {})) do
    options[option] = value
  end
end

-- Apply every declaration's limits. This is for an entry that a worker of an earlier release has
-- overwritten, until a reaper settles it again.
local function apply_declarations(options, name)
  local list = { options }
  for _, declaration in ipairs(declarations.list()) do
    local stated = declarations.resources(declaration)
    list[#list + 1] = patterns.look_up(stated, patterns.among(stated), name)
  end
  lower_limits(options, list)
end

-- Apply the limits of the patterns in the line `crosses`, each of which matches only some of the
-- names that this entry's pattern does.
local function apply_crossing(options, name, fields)
  local list = { options }
  for _, other in ipairs(text.words(text.fields(fields).crosses)) do
    list[#list + 1] = patterns.matches(other, name)
        and text.numbers(hashes.get("resource_patterns", other) or "")
      or nil
  end
  lower_limits(options, list)
end

-- A resource's options, with `declared_as`, the name or pattern under which they were declared.
resources.options = tx.memo(function(name)
  local declared_as, fields = name, hashes.get("resources", name)
  if not fields then
    declared_as, fields = resources.pattern_of(name)
  end
  local options = text.numbers(fields or "", { declared_as = declared_as or name })
  if options.has_crossing then
    apply_crossing(options, name, fields)
  elseif fields and not options.settled then
    apply_declarations(options, name)
  end
  overrides.apply(options, name, declared_as)
  return setmetatable(options, DEFAULTS)
end)

return resources
