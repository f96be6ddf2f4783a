-- Names of resources, and patterns, which are names with one `*`.
local patterns = {}

function patterns.is_pattern(name)
  return string.find(name, "*", 1, true) ~= nil
end

local function ends_of(pattern)
  return string.match(pattern, "^([^*]*)%*(.*)$")
end

-- If `name` is itself a pattern, this says whether `pattern` matches all that `name` does.
function patterns.matches(pattern, name)
  local head, tail = ends_of(pattern)
  return #name >= #head + #tail
    and string.sub(name, 1, #head) == head
    and string.sub(name, #name - #tail + 1) == tail
end

-- The longest pattern wins, then the one with the longer head.
function patterns.is_narrower(a, b)
  return #a > #b or #a == #b and string.find(a, "*", 1, true) > string.find(b, "*", 1, true)
end

-- The patterns among a table's keys, narrowest first.
function patterns.among(by_name)
  local found = {}
  for name in pairs(by_name) do
    found[#found + 1] = patterns.is_pattern(name) and name or nil
  end
  table.sort(found, patterns.is_narrower)
  return found
end

-- A table's value for a name, or else for the first of its patterns that matches.
function patterns.look_up(by_name, its_patterns, name)
  for _, pattern in ipairs(by_name[name] and {} or its_patterns) do
    if patterns.matches(pattern, name) then
      return by_name[pattern]
    end
  end
  return by_name[name]
end

-- Do two patterns share some names, while neither has all of the other's? So do "llm:*" and "*:eu".
function patterns.cross(a, b)
  local a_head, a_tail = ends_of(a)
  local b_head, b_tail = ends_of(b)
  local head, tail = #a_head > #b_head and a_head or b_head, #a_tail > #b_tail and a_tail or b_tail
  local shared = head .. "*" .. tail
  return shared ~= a and shared ~= b and patterns.matches(a, shared) and patterns.matches(b, shared)
end

return patterns
