-- A cache that outlives the call and is shared by all namespaces. Use it only for values that
-- depend on nothing but their key.
local MAX_NAMES = 1000

-- Returns a table in which `known[name]` is `compute(name)`. Callers must not change the values.
return function(compute)
  local count = 0
  return setmetatable({}, {
    __index = function(known, name)
      count = count + 1
      if count > MAX_NAMES then
        count = 1
        for each in next, known do
          known[each] = nil
        end
      end
      local value = compute(name)
      known[name] = value
      return value
    end,
  })
end
