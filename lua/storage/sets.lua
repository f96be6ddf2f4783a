-- Sets. Writes are gathered until the commit, and reads see them.
local tx = require("storage.transaction")

local sets = {}

-- For each key, whether each changed member is now present.
local get_changes, read_changes = tx.table(function(keys)
  for key, changes in next, keys do
    local added, removed = {}, {}
    for member, present in next, changes do
      local list = present and added or removed
      list[#list + 1] = member
    end
    tx.send_all("SREM", key, removed)
    tx.send_all("SADD", key, added)
  end
end)

-- The size of each set that has been counted.
local get_sizes = tx.table()

local function is_stored(key, member)
  return redis.call("SISMEMBER", tx.source(key), member) == 1
end

local function growth(before, after)
  return (after and 1 or 0) - (before and 1 or 0)
end

function sets.contains(key, member)
  local changes = read_changes()[key]
  if changes and changes[member] ~= nil then
    return changes[member]
  end
  return is_stored(key, member)
end

-- For each of up to `tx.MAX_VALUES` members, 1 if it is in the set, or else 0.
function sets.contains_each(key, members)
  local found = tx.read("SMISMEMBER", key, unpack(members))
  local changes = read_changes()[key]
  for i, member in ipairs(changes and members or {}) do
    if changes[member] ~= nil then
      found[i] = changes[member] and 1 or 0
    end
  end
  return found
end

local function change(key, member, present)
  local keys, sizes = get_changes(), get_sizes()
  if sizes[key] then
    sizes[key] = sizes[key] + growth(sets.contains(key, member), present)
  end
  keys[key] = keys[key] or {}
  keys[key][member] = present
end

function sets.add(key, member)
  change(key, member, true)
end

function sets.remove(key, member)
  change(key, member, false)
end

function sets.delete(key)
  get_changes()[key], get_sizes()[key] = nil, nil
  tx.delete(key)
end

function sets.count(key)
  local sizes = get_sizes()
  if not sizes[key] then
    local size = tx.read("SCARD", key)
    for member, present in next, read_changes()[key] or {} do
      size = size + growth(is_stored(key, member), present)
    end
    sizes[key] = size
  end
  return sizes[key]
end

local function with_changes(stored, changes)
  local members = {}
  for _, member in ipairs(stored) do
    members[#members + 1] = changes[member] == nil and member or nil
  end
  for member, present in next, changes do
    members[#members + 1] = present and member or nil
  end
  return members
end

-- For small sets only.
function sets.members(key)
  local stored, changes = tx.read("SMEMBERS", key), read_changes()[key]
  return changes and with_changes(stored, changes) or stored
end

function sets.any(key)
  local changes, enough = read_changes()[key] or {}, 1
  for _ in next, changes do
    enough = enough + 1
  end
  return with_changes(tx.read("SRANDMEMBER", key, enough), changes)[1]
end

return sets
