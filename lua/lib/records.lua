-- Hashes as plain tables. Change a field, or set it to nil, and the commit writes the difference.
local ns = require("ns")
local text = require("text")

local records = {}

-- Growing a table costs more than filling it, so one list of changes serves all records.
local changes = {}
local NOTHING = {}

-- Lua sizes a table by its constructor's fields, even those that are nil.
local function roomy(id)
  return { id = id, b = nil, c = nil, d = nil, e = nil, f = nil, g = nil, h = nil, i = nil }
end

-- `stored` has the names and values that were read, in turn. This uses the record up.
local function save(key, record, stored)
  setmetatable(record, nil).id = nil
  for i = 1, #stored, 2 do
    local name = stored[i]
    local value = record[name]
    if value == stored[i + 1] then
      record[name] = nil
    elseif value == nil then
      redis.call("HDEL", key, name)
    end
  end
  local count = 0
  for name, value in pairs(record) do
    count = count + 2
    changes[count - 1], changes[count] = name, type(value) == "number" and text.int(value) or value
  end
  if count > 0 then
    redis.call("HSET", key, unpack(changes, 1, count))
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
    loaded[id], snapshots[id] = setmetatable(roomy(id), fallback), NOTHING
    return loaded[id]
  end

  function family.load(id)
    local record = loaded[id]
    if record ~= nil then
      return record or nil
    end
    local stored = redis.call("HGETALL", prefix .. id)
    if #stored == 0 then
      loaded[id] = false
      return nil
    end
    record = roomy(id)
    for i = 2, #stored, 2 do
      local name = stored[i - 1]
      if numeric[name] then
        stored[i] = stored[i] + 0
      end
      record[name] = stored[i]
    end
    loaded[id], snapshots[id] = setmetatable(record, fallback), stored
    return record
  end

  function family.delete(id)
    redis.call("DEL", prefix .. id)
    loaded[id], snapshots[id] = false, nil
  end

  ns.on_commit(function()
    for id, stored in pairs(snapshots) do
      save(prefix .. id, loaded[id], stored)
    end
  end)

  return family
end

return records
