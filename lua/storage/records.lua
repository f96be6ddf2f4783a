-- Records: hashes that are used as plain tables. `load` one, change its fields or set them to nil,
-- and the commit writes the difference. A field that only a later release knows is left as it is.
--
-- Loading and comparing each take a pass over the fields. So enqueues, claims and completions use
-- `peek` and `write`, which need neither. Both ways may be used on one record in one call.
local digits = require("storage.digits")
local text = require("storage.text")
local tx = require("storage.transaction")

local records = {}

local NOTHING = {}

local function ignore() end

-- `stored` is what was read, as name, value, name, value... The record is unusable afterwards.
local function write_difference(full_key, record, stored)
  setmetatable(record, nil).id = nil
  for i = 1, #stored, 2 do
    local name = stored[i]
    local value = record[name]
    if value == stored[i + 1] then
      record[name] = nil
    elseif value == nil then
      redis.call("HDEL", full_key, name)
    end
  end
  local changes = records.encode(record)
  if changes[1] then
    redis.call("HSET", full_key, unpack(changes))
  end
end

-- A table as the list that `write` takes: name, value, name, value..., all as text.
function records.encode(fields)
  local list, count = {}, 0
  for name, value in next, fields do
    list[count + 1], list[count + 2] = name, type(value) == "number" and digits[value] or value
    count = count + 2
  end
  return list
end

-- Returns the store for the records under `<kind>:<id>`. A field that is not stored reads as its
-- value in `defaults`. The fields in `numbers` and `counts` load as numbers, and counts start at 0.
function records.of_kind(kind, defaults, numbers, counts)
  local numeric = text.positions(numbers)
  for _, name in ipairs(counts) do
    numeric[name], defaults[name] = true, 0
  end
  local store = { NUMERIC = numeric, DEFAULTS = defaults }
  local head, fallback = kind .. ":", { __index = defaults }
  local get_snapshots = tx.table()

  -- A kind may replace these hooks, to derive a field rather than store it. The second argument of
  -- `after_read` is true if `write` has changed the record.
  store.after_read, store.before_write = ignore, ignore

  -- For each id: its record, or a list that was given to `write`, or false if there is no record.
  local get_known, read_known = tx.table(function(known, prefix)
    local full_head = prefix .. head
    for id, entry in next, known do
      if entry and entry[1] then
        redis.call("HSET", full_head .. id, unpack(entry))
      elseif entry then
        store.before_write(entry)
        write_difference(full_head .. id, entry, get_snapshots()[entry] or NOTHING)
      end
    end
  end)

  local function assign(record, list)
    for i = 2, #list, 2 do
      local name = list[i - 1]
      if numeric[name] then
        list[i] = list[i] + 0
      end
      record[name] = list[i]
    end
  end

  function store.new(id)
    local record = setmetatable({ id = id }, fallback)
    get_known()[id] = record
    return record
  end

  function store.load(id)
    local known = get_known()
    local entry = known[id]
    if entry == false or entry and not entry[1] then
      return entry or nil
    end
    known[id] = false
    local stored = redis.call("HGETALL", tx.source(head .. id))
    if not (entry or stored[1]) then
      return nil
    end
    -- The nil fields only make Lua allocate room for a typical record, since growing one is slow.
    local record =
      { id = id, b = nil, c = nil, d = nil, e = nil, f = nil, g = nil, h = nil, i = nil }
    assign(record, stored)
    if entry then
      assign(record, { unpack(entry) })
    end
    store.after_read(record, entry ~= nil)
    known[id], get_snapshots()[record] = setmetatable(record, fallback), stored
    return record
  end

  -- The record's fields, for reading only; empty if there is no record. `id` and the defaults may
  -- be missing. Numbers may still be text, so convert one before comparing it.
  function store.peek(id)
    if read_known()[id] ~= nil then
      return store.load(id) or NOTHING
    end
    tx.last_read = id
    redis.setresp(3) -- In this protocol, a hash arrives as a table.
    local reply = redis.call("HGETALL", tx.prefix .. head .. id)
    redis.setresp(2)
    return reply.map
  end

  -- Set the fields in a list from `encode`. The record is created if it does not exist.
  function store.write(id, list)
    local known = get_known()
    if known[id] then
      local record = store.load(id)
      assign(record, { unpack(list) })
      store.after_read(record, true)
    else
      known[id] = list
    end
  end

  function store.exists(id)
    return store.load(id) ~= nil
  end

  -- Check with one command that no record has any of these ids: `ids[1]`, `ids[1 + stride]`... If
  -- so, later loads of them read nothing. Call this before any other use of the records.
  function store.expect_new(ids, stride)
    local keys, known, full_head = {}, get_known(), tx.prefix .. head
    for i = 1, #ids, stride do
      keys[#keys + 1] = full_head .. ids[i]
    end
    if redis.call("EXISTS", unpack(keys)) > 0 then
      return false
    end
    for i = 1, #ids, stride do
      known[ids[i]] = false
    end
    return true
  end

  function store.delete(id)
    tx.delete(head .. id)
    get_known()[id] = false
  end

  -- A table whose keys are the ids that this call has loaded, written or deleted.
  store.ids_met = get_known

  return store
end

return records
