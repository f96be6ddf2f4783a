-- Hashes as plain tables. Change a field, or set it to nil, and the commit writes the difference.
local ns = require("ns")
local text = require("text")

local records = {}

local function save(key, record, stored, digits)
  local changes, count = {}, 0
  for name, value in pairs(record) do
    if stored[name] ~= value then
      changes[count + 1] = name
      changes[count + 2] = type(value) == "number" and digits(value) or value
      count = count + 2
    end
  end
  if count > 0 then
    redis.call("HSET", key, unpack(changes))
  end
  for name in pairs(stored) do
    if rawget(record, name) == nil then
      redis.call("HDEL", key, name)
    end
  end
end

-- A family of records under `<kind>:<id>`. Fields in `numeric` load as numbers. A default stands in
-- for a missing field and takes no memory.
function records.family(kind, numeric, defaults)
  local family = {}
  local prefix = ns.key(kind, "")
  local fallback = { __index = defaults }
  local loaded, snapshots = {}, {}

  function family.new(id)
    loaded[id], snapshots[id] = setmetatable({ id = id }, fallback), { id = id }
    return loaded[id]
  end

  function family.load(id)
    if loaded[id] == nil then
      local flat = redis.call("HGETALL", prefix .. id)
      if #flat == 0 then
        loaded[id] = false
      else
        local record, stored = family.new(id), snapshots[id]
        for i = 1, #flat, 2 do
          local name, value = flat[i], flat[i + 1]
          if numeric[name] then
            value = tonumber(value)
          end
          record[name], stored[name] = value, value
        end
      end
    end
    return loaded[id] or nil
  end

  function family.delete(id)
    redis.call("DEL", prefix .. id)
    loaded[id], snapshots[id] = false, nil
  end

  ns.on_commit(function()
    local digits = text.memo(text.int) -- A batch repeats the same few numbers.
    for id, stored in pairs(snapshots) do
      save(prefix .. id, loaded[id], stored, digits)
    end
  end)

  return family
end

return records
