-- Patterns of resource names. A pattern is a name with one `*`, such as "llm:*".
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

-- The longer pattern is the narrower. If they are as long, it is the one with more before its `*`.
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

-- `by_name[name]`, or else the value of the first of `its_patterns` that matches the name.
function patterns.look_up(by_name, its_patterns, name)
  for _, pattern in ipairs(by_name[name] and {} or its_patterns) do
    if patterns.matches(pattern, name) then
      return by_name[pattern]
    end
  end
  return by_name[name]
end

-- Do two patterns overlap, while neither contains the other? For example, "llm:*" and "*:eu" do.
function patterns.cross(a, b)
  local a_head, a_tail = ends_of(a)
  local b_head, b_tail = ends_of(b)
  local head, tail = #a_head > #b_head and a_head or b_head, #a_tail > #b_tail and a_tail or b_tail
  local shared = head .. "*" .. tail
  return shared ~= a and shared ~= b and patterns.matches(a, shared) and patterns.matches(b, shared)
end

return patterns
