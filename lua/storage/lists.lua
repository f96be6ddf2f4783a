-- Lists. Writes are gathered until the commit. A call may append to a list or drop, but not both.
local digits = require("storage.digits")
local tx = require("storage.transaction")

local lists = {}

-- For each key, the values to append. That table also has how many are `dropped` from the start,
-- and may have a `max_length` and one stored value to be `removed`.
local get_changes = tx.table(function(keys, prefix)
  for key, list in next, keys do
    if list.dropped > 0 then
      tx.send("LTRIM", prefix .. key, digits[list.dropped], "-1")
    end
    if list.removed then
      tx.send("LREM", prefix .. key, "1", list.removed)
    end
    tx.send_all("RPUSH", key, list)
    if list.max_length then
      tx.send("LTRIM", prefix .. key, digits[-list.max_length], "-1")
    end
  end
end)

local function open(key)
  local keys = get_changes()
  keys[key] = keys[key] or { dropped = 0 }
  return keys[key]
end

-- If the list grows past `max_length`, its oldest values are dropped.
function lists.append(key, value, max_length)
  local list = open(key)
  list[#list + 1], list.max_length = value, max_length
end

-- Remove a stored value, to make room for one that this call appends.
function lists.remove(key, value)
  open(key).removed = value
end

function lists.length(key)
  local list = open(key)
  return tx.read("LLEN", key) + #list - list.dropped
end

-- The first `count` values that have not been dropped.
function lists.peek(key, count)
  local from = open(key).dropped
  return tx.read("LRANGE", key, digits[from], digits[from + count - 1])
end

function lists.drop(key, count)
  local list = open(key)
  list.dropped = list.dropped + count
end

function lists.delete(key)
  get_changes()[key] = nil
  tx.delete(key)
end

return lists
