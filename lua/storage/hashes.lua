-- Fields of hashes. Writes are gathered until the commit, and `get` sees them.
local digits = require("storage.digits")
local tx = require("storage.transaction")

local MAX_PACKED_FIELDS = 32

local hashes = {}

-- For each key that expires, its lifetime. This is written after the changes below.
local get_lifetimes = tx.table(function(lifetimes, prefix)
  for key, lifetime_ms in next, lifetimes do
    tx.send("PEXPIRE", prefix .. key, digits[lifetime_ms])
  end
end)

-- For each key, the new value of each changed field, or false if it is removed.
local get_changes, read_changes = tx.table(function(keys)
  for key, changes in next, keys do
    local set, removed = {}, {}
    for field, value in next, changes do
      if value then
        set[#set + 1], set[#set + 2] = field, value
      else
        removed[#removed + 1] = field
      end
    end
    tx.send_all("HDEL", key, removed)
    tx.send_all("HSET", key, set)
  end
end)

function hashes.get(key, field)
  local changes = read_changes()[key]
  if changes and changes[field] ~= nil then
    return changes[field] or nil
  end
  return redis.call("HGET", tx.source(key), field) or nil
end

function hashes.number(key, field)
  return tonumber(hashes.get(key, field))
end

local function as_table(flat)
  local fields = {}
  for i = 1, #flat, 2 do
    fields[flat[i]] = flat[i + 1]
  end
  return fields
end

-- A small hash as a table. It lacks this call's changes.
function hashes.all(key)
  return as_table(tx.read("HGETALL", key))
end

-- Like `all`, but with this call's changes.
function hashes.current(key)
  local fields = hashes.all(key)
  for field, value in next, read_changes()[key] or {} do
    fields[field] = value or nil
  end
  return fields
end

-- Like `all`, for a slice of a large hash. Also returns the next cursor, or nil at the end.
function hashes.scan(key, cursor)
  local page = tx.read("HSCAN", key, cursor, "COUNT", tx.SLICE)
  return as_table(page[2]), tonumber(page[1]) ~= 0 and page[1] or nil
end

-- A value of nil removes the field.
function hashes.set(key, field, value)
  local keys = get_changes()
  keys[key] = keys[key] or {}
  keys[key][field] = type(value) == "number" and digits[value] or value or false
end

function hashes.expire(key, lifetime_ms)
  get_lifetimes()[key] = lifetime_ms
end

function hashes.delete(key)
  get_changes()[key] = nil
  tx.delete(key)
end

-- Add to a count, and remove its field if it falls to zero. Returns the new count.
function hashes.count(key, field, amount)
  local total = (hashes.number(key, field) or 0) + amount
  hashes.set(key, field, total > 0 and total or nil)
  return total
end

-- Like `count`, but it writes at once, so only a writer (see transaction.lua) may call it.
function hashes.send_count(full_key, field, amount)
  if amount ~= 0 and (tx.send("HINCRBY", full_key, field, digits[amount]) or 1) <= 0 then
    tx.send("HDEL", full_key, field)
  end
end

-- Redis stores a hash of up to 512 short fields as a list, which every command searches from the
-- start. Adding one long value converts it to a hash table, until it is emptied or Redis restarts.
function hashes.unpack_if_large(key)
  if tx.read("HLEN", key) > MAX_PACKED_FIELDS then
    redis.call("HSET", tx.prefix .. key, "", string.rep(" ", 1024))
    redis.call("HDEL", tx.prefix .. key, "")
  end
end

return hashes
