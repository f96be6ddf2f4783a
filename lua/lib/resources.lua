-- The options that workers have published for a resource, by its name or by a pattern with one `*`.
local ns = require("ns")
local text = require("text")

local DEFAULTS = { threshold = 5, cooldown_ms = 30000, max_cooldown_ms = 900000 }

local resources = {}
local patterns

local function matches(pattern, name)
  local head, tail = string.match(pattern, "^([^*]*)%*(.*)$")
  return #name >= #head + #tail
    and string.sub(name, 1, #head) == head
    and string.sub(name, #name - #tail + 1) == tail
end

-- The longest pattern wins, then the one with the longer head.
local function narrower(a, b)
  return #a > #b or #a == #b and string.find(a, "*", 1, true) > string.find(b, "*", 1, true)
end

local function declaration(name)
  local own = redis.call("HGET", ns.key("resources"), name)
  if own then
    return name, own
  end
  patterns = patterns or redis.call("HGETALL", ns.key("resource_patterns"))
  local best, fields
  for i = 1, #patterns, 2 do
    if matches(patterns[i], name) and (not best or narrower(patterns[i], best)) then
      best, fields = patterns[i], patterns[i + 1]
    end
  end
  return best or name, fields or ""
end

-- `label` is the name or pattern declared. A threshold of 0 turns the breaker's counts off.
resources.options = text.memo(function(name)
  local label, fields = declaration(name)
  local options = setmetatable({ label = label }, { __index = DEFAULTS })
  for field, value in pairs(text.fields(fields)) do
    options[field] = tonumber(value)
  end
  return options
end)

return resources
