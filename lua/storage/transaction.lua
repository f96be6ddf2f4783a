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

-- By the `slot` that `tx.table` gives a module: its writer, and its table for this call, or false.
local writers, tables, NO_TABLES = {}, {}, {}
local EMPTY = {}
-- For each function that was passed to `tx.memo`, its results in this call.
local memos = {}

-- Every call declares the same two keys: `meta`, and `absent`, which never exists. While a Cluster
-- slot is moving, Redis answers TRYAGAIN to a call that has a missing key. So no call ever runs on
-- a half-moved namespace.
function tx.begin(keys)
  -- stylua: ignore
  local meta = redis.call(
    "HMGET", keys[1], "format", "ticket", "clock_offset_ms", "alarm", "flags", "labels",
    "newest_held_lane", "rare_flags"
  )
  local time = redis.call("TIME")
  local ticket = (meta[2] or 0) + 0
  tx.prefix, tx.absent = string.sub(keys[1], 1, -5), keys[2]
  tx.format, tx.alarm, tx.queue_labels = meta[1], meta[4], meta[6] or ""
  local flags = meta[5] -- See flags.lua.
  tx.any_idle = flags and string.find(flags, "i") ~= nil
  tx.any_tenants = flags and string.find(flags, "t") ~= nil
  tx.any_expiries = flags and string.find(flags, "e") ~= nil
  -- Set while any task is held. It is no flag, since release 1.1 erases flags it does not know.
  tx.newest_held_lane, tx.rare_flags = meta[7], meta[8]
  tx.stored_ticket, tx.last_ticket = ticket, ticket
  -- Milliseconds on the server's clock. Only tests set the offset.
  tx.now = time[1] * 1000 + math.floor(time[2] / 1000) + (meta[3] or 0)
  -- About how many tasks the call has handled. A bounded loop stops when this reaches its `limit`.
  tx.work_done = 0
  tx.gates_opened, tx.last_read, tx.failure = false, false, false
  tx.deleted, memos, tables = {}, {}, { unpack(NO_TABLES) }
end

-- Drop all the writes that the call has gathered.
function tx.roll_back()
  tx.deleted, memos, tables = {}, {}, { unpack(NO_TABLES) }
  tx.last_ticket = tx.stored_ticket
end

-- Give a module a table that is empty at the start of each call. Returns two functions that get the
-- table: `to_change` and `to_read`.
--
-- If a call has used `to_change`, the commit calls the module's writer, `write(table, prefix)`.
-- Writers run in the reverse order of this function's calls. So a writer may still gather writes in
-- the modules that its own module requires.
function tx.table(write)
  local slot = #writers + 1
  writers[slot], NO_TABLES[slot] = write or false, false
  local function to_change()
    local found = tables[slot]
    if not found then
      found = {}
      tables[slot] = found
    end
    return found
  end
  local function to_read()
    return tables[slot] or EMPTY
  end
  return to_change, to_read
end

-- Returns a function that calls `compute` once for each name in each call.
function tx.memo(compute)
  return function(name)
    local known = memos[compute] or {}
    memos[compute] = known
    if known[name] == nil then
      known[name] = compute(name)
    end
    return known[name]
  end
end

-- How many more tasks the call may handle before `limit`. At least 1, so that it always advances.
function tx.room(limit)
  return math.max(math.ceil(limit - tx.work_done), 1)
end

-- Count the moving of users' data as work.
function tx.count_bytes(bytes)
  tx.work_done = tx.work_done + bytes * tx.SLICE / tx.SLICE_BYTES
end

-- Draw a number above every earlier one. Tickets order what happens within a millisecond.
function tx.ticket()
  tx.last_ticket = tx.last_ticket + 1
  return tx.last_ticket
end

-- The full name under which to read a key. One that this call has deleted reads as missing.
function tx.source(key)
  return tx.deleted[key] and tx.absent or tx.prefix .. key
end

-- Run a read command on a key as it is stored. Of this call's changes, it sees only a deletion.
function tx.read(command, key, ...)
  return redis.call(command, tx.source(key), ...)
end

-- Delete a key. If the call may have gathered writes for it, use `hashes.delete` or the like.
function tx.delete(key)
  tx.deleted[key] = true
end

-- Send a writer's command. An error, as from a key of the wrong type, is raised only at the end of
-- the commit, so that the other writes are still made.
function tx.send(...)
  local reply = redis.pcall(...)
  if type(reply) == "table" and reply.err then
    tx.failure = tx.failure or reply.err
    return nil
  end
  return reply
end

-- Send a command for a key with all of `values`, split into as many commands as it takes.
function tx.send_all(command, key, values)
  local count = #values
  for from = 1, count, tx.MAX_VALUES do
    local last = from + tx.MAX_VALUES - 1
    tx.send(command, tx.prefix .. key, unpack(values, from, last < count and last or count))
  end
end

local function write_deletions(prefix)
  local keys = {}
  for key in next, tx.deleted do
    keys[#keys + 1] = prefix .. key
  end
  for from = 1, #keys, tx.MAX_VALUES do
    redis.call("UNLINK", unpack(keys, from, math.min(from + tx.MAX_VALUES - 1, #keys)))
  end
end

local function write_ticket(meta)
  redis.call("HSET", meta, "ticket", string.format("%d", tx.last_ticket))
  if not tx.format then
    redis.call("HSET", meta, "format", tx.FORMAT)
  end
end

function tx.commit()
  local prefix = tx.prefix
  if next(tx.deleted) then
    write_deletions(prefix)
  end
  for slot = #writers, 1, -1 do
    if tables[slot] and writers[slot] then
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
