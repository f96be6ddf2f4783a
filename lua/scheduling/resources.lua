-- The options in force for a resource, by its name or by a pattern with one `*`.
--
-- They are worked out when declarations change (see transitions/settle_resources.lua), so a claim
-- reads one entry however many apps there are.
local declarations = require("storage.declarations")
local defaults = require("storage.defaults")
local hashes = require("storage.hashes")
local patterns = require("scheduling.patterns")
local safest = require("scheduling.safest")
local text = require("storage.text")
local tx = require("storage.transaction")

local DEFAULTS = { __index = defaults.resource }

local resources = {}

local read_all = tx.memo(function(key)
  return tx.read("HGETALL", key)
end)

function resources.is_declared(name)
  return hashes.get("resources", name) ~= nil
end

-- The pattern that best matches a name, if any does, and its fields.
function resources.pattern_of(name)
  local all, best, fields = read_all("resource_patterns"), nil, nil
  for i = 1, #all, 2 do
    if patterns.matches(all[i], name) and (not best or patterns.is_narrower(all[i], best)) then
      best, fields = all[i], all[i + 1]
    end
  end
  return best, fields
end

-- `list` begins with `options`.
local function lower_limits(options, list)
  for option, value in pairs(safest.limits(list, {})) do
    options[option] = value
  end
end

-- A worker of an earlier release has overwritten the entry, and no reaper has mended it yet.
local function apply_declarations(options, name)
  local list = { options }
  for _, declaration in ipairs(declarations.list()) do
    local stated = declarations.resources(declaration)
    list[#list + 1] = patterns.look_up(stated, patterns.among(stated), name)
  end
  lower_limits(options, list)
end

-- The line `crosses` names other declarations' patterns that limit only some of this one's names.
local function apply_crossing(options, name, fields)
  local list = { options }
  for _, other in ipairs(text.words(text.fields(fields).crosses)) do
    list[#list + 1] = patterns.matches(other, name)
        and text.numbers(hashes.get("resource_patterns", other) or "")
      or nil
  end
  lower_limits(options, list)
end

-- `declared_as` is the name or the pattern. A threshold of 0 turns the breaker's counts off.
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
  return setmetatable(options, DEFAULTS)
end)

return resources
