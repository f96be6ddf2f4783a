-- All the state of one call: its namespace, its clock, and the writes that it has gathered.
--
-- Nothing is written before `commit`. So one command serves a whole batch, and an error leaves
-- Redis as it was. The modules of this folder read through the gathered writes, so a call sees its
-- own changes. Keys are named without the namespace's prefix.
local tx = {
  FORMAT = "2",
  -- How many tasks one slice of work handles: a few milliseconds' worth.
  SLICE = 64,
  -- How many bytes of users' data one call moves, give or take one value.
  SLICE_BYTES = 2 * 1024 * 1024,
  -- How many values go in one command. `unpack` fails near 8,000.
  MAX_VALUES = 1000,
}

local writers, ALL_UNUSED, NOTHING = {}, {}, {}

-- Every call declares the same two keys: `meta`, and `absent`, which never exists. While a Cluster
-- slot moves, Redis answers TRYAGAIN to a call with a missing key before running it. That keeps
-- calls away from a half-moved namespace, whose other keys they could not declare.
function tx.begin(keys)
  -- stylua: ignore
  local meta = redis.call(
    "HMGET", keys[1], "format", "ticket", "clock_offset_ms", "alarm", "flags", "labels",
    "newest_held_lane"
  )
  local time = redis.call("TIME")
  local ticket = (meta[2] or 0) + 0
  tx.prefix, tx.absent = string.sub(keys[1], 1, -5), keys[2]
  tx.format, tx.alarm, tx.queue_labels = meta[1], meta[4], meta[6] or ""
  local flags = meta[5] -- See flags.lua.
  tx.any_idle = flags and string.find(flags, "i") ~= nil
  tx.any_tenants = flags and string.find(flags, "t") ~= nil
  tx.any_expiries = flags and string.find(flags, "e") ~= nil
  -- Set only while a task is held. It is no flag, since release 1.1 erases those it does not know.
  tx.newest_held_lane = meta[7]
  tx.stored_ticket, tx.last_ticket = ticket, ticket
  -- Milliseconds on the server's clock. Only tests set the offset.
  tx.now = time[1] * 1000 + math.floor(time[2] / 1000) + (meta[3] or 0)
  -- Tasks handled so far. A bounded loop stops when this reaches its `limit`.
  tx.work_done = 0
  tx.gates_opened, tx.last_read, tx.failure = false, false, false
  tx.deleted, tx.memos, tx.tables = NOTHING, false, { unpack(ALL_UNUSED) }
end

-- Give a module a table to gather writes in. Returns a function that gets this call's table, and
-- the table's place in `tx.tables`, where it is false until it is used.
--
-- If it has been used, the commit passes it to `write`. A module's turn comes before the turns of
-- those that it requires, so `write` may gather more in those.
function tx.table(write)
  local slot = #writers + 1
  writers[slot], ALL_UNUSED[slot] = write, false
  local function get()
    local tables = tx.tables
    local found = tables[slot] or {}
    tables[slot] = found
    return found
  end
  return get, slot
end

-- Likewise, a table to remember things in until the call ends.
function tx.scratch()
  local function get()
    local memos = tx.memos or {}
    local found = memos[get] or {}
    tx.memos, memos[get] = memos, found
    return found
  end
  return get
end

-- Remember, until the call ends, what `compute` gives for each name.
function tx.memo(compute)
  local get_known = tx.scratch()
  return function(name)
    local known = get_known()
    local value = known[name]
    if value == nil then
      value = compute(name)
      known[name] = value
    end
    return value
  end
end

-- A number above every earlier one. It orders what happens within a millisecond.
function tx.ticket()
  local ticket = tx.last_ticket + 1
  tx.last_ticket = ticket
  return ticket
end

-- The full name under which to read a key. One that this call has deleted reads as missing.
function tx.source(key)
  return tx.deleted[key] and tx.absent or tx.prefix .. key
end

-- Read a key as it is stored, whatever else this call has gathered for it.
function tx.read(command, key, ...)
  return redis.call(command, tx.source(key), ...)
end

-- For a key that this call has gathered nothing for. Other modules have a `delete` for those.
function tx.delete(key)
  if tx.deleted == NOTHING then
    tx.deleted = {}
  end
  tx.deleted[key] = true
end

-- For writers. A key of the wrong type must not keep the other writes from being made.
function tx.send(...)
  local reply = redis.pcall(...)
  if type(reply) == "table" and reply.err then
    tx.failure = tx.failure or reply.err
    return nil
  end
  return reply
end

-- Send the first `count` of `values`, in as many commands as it takes.
function tx.send_all(command, key, values, count)
  for from = 1, count, tx.MAX_VALUES do
    local last = from + tx.MAX_VALUES - 1
    tx.send(command, tx.prefix .. key, unpack(values, from, last < count and last or count))
  end
end

local function write_deletions(prefix)
  local keys, count = {}, 0
  for key in next, tx.deleted do
    count = count + 1
    keys[count] = prefix .. key
  end
  for from = 1, count, tx.MAX_VALUES do
    redis.call("UNLINK", unpack(keys, from, math.min(from + tx.MAX_VALUES - 1, count)))
  end
end

local function write_ticket(meta)
  redis.call("HSET", meta, "ticket", string.format("%d", tx.last_ticket))
  if not tx.format then
    redis.call("HSET", meta, "format", tx.FORMAT)
  end
end

function tx.commit()
  local prefix, tables = tx.prefix, tx.tables
  if tx.deleted ~= NOTHING then
    write_deletions(prefix)
  end
  for slot = #tables, 1, -1 do
    if tables[slot] then
      writers[slot](tables[slot], prefix)
    end
  end
  if tx.last_ticket ~= tx.stored_ticket then
    write_ticket(prefix .. "meta")
  end
  if tx.failure then
    error(tx.failure, 0)
  end
end

return tx
