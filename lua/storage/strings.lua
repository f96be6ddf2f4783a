-- Strings under `<kind>:<id>`. Writes are gathered until the commit, and reads see them. The keys
-- of one kind either all expire, or none does.
local digits = require("storage.digits")
local text = require("storage.text")
local tx = require("storage.transaction")

local strings = {}

local function full_key(kind, id)
  return tx.prefix .. kind .. ":" .. id
end

-- Both tables have the new values by full key.
local get_lasting, read_lasting = tx.table(function(values)
  if next(values) then
    redis.call("MSET", unpack(text.named(values)))
  end
end)

local get_expiring, read_expiring = tx.table(function(values)
  for key, expiring in next, values do
    -- Not PSETEX, which fakeredis rounds down to a second.
    redis.call("SET", key, expiring.value, "PX", digits[expiring.lifetime_ms])
  end
end)

function strings.set(kind, id, value)
  get_lasting()[full_key(kind, id)] = value
end

-- This may still return a value that the call has deleted.
function strings.get(kind, id)
  local key = full_key(kind, id)
  return read_lasting()[key] or redis.call("GET", key) or nil
end

-- Up to `length` bytes, after the first `from`.
function strings.part(kind, id, from, length)
  local value = get_lasting()[full_key(kind, id)]
  if value then
    return string.sub(value, from + 1, from + length)
  end
  return tx.read("GETRANGE", kind .. ":" .. id, digits[from], digits[from + length - 1])
end

function strings.set_expiring(kind, id, value, lifetime_ms)
  get_expiring()[full_key(kind, id)] = { value = value, lifetime_ms = lifetime_ms }
end

function strings.get_expiring(kind, id)
  local expiring = read_expiring()[full_key(kind, id)]
  return expiring and expiring.value or tx.read("GET", kind .. ":" .. id) or nil
end

-- The milliseconds until a key expires, or nil if it has.
function strings.time_left(kind, id)
  local expiring = read_expiring()[full_key(kind, id)]
  local left_ms = expiring and expiring.lifetime_ms or tx.read("PTTL", kind .. ":" .. id)
  return left_ms >= 0 and left_ms or nil
end

function strings.delete(key)
  if next(read_lasting()) or next(read_expiring()) then
    get_lasting()[tx.prefix .. key], get_expiring()[tx.prefix .. key] = nil, nil
  end
  tx.delete(key)
end

return strings
