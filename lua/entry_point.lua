-- Wraps the body of each entry point: checks the stored format, runs the body, and commits.
--
-- A file calls one of `read`, `write` and `grow`. The loader sees which, and sets the script's
-- flags to match. The body runs on this release's format, and on the kinds that `formats` names:
--   older    a format that has yet to be migrated
--   newer    a later release's format, on which a worker must still finish its attempts
--   closed   a copy that `rtq move` has closed. Nothing is committed there, so a worker that
--            comes back is told to stop, and leaves the copy as it was
local damage = require("storage.damage")
local format = require("storage.format")
local tx = require("storage.transaction")

local entry_point = {}

local function refuse(kind)
  if kind == "older" then
    return redis.error_reply("RTQMIGRATE the namespace is not yet in format " .. tx.FORMAT)
  end
  return redis.error_reply("RTQFORMAT " .. format.newer())
end

local function run(body, args, commits)
  local reply = body(args)
  if commits then
    tx.commit()
  end
  return reply
end

local function give_up(problem, commits)
  local keys = damage.find()
  if #keys == 0 then
    error(problem, 0)
  elseif commits then
    damage.set_aside(keys)
  end
  return redis.error_reply("RTQDAMAGED " .. table.concat(keys, " "))
end

local function wrap(body, formats, writes)
  return function(keys, args)
    tx.begin(keys)
    local kind = tx.format ~= tx.FORMAT and format.kind()
    if kind and not string.find(formats or "", kind) then
      return refuse(kind)
    end
    local commits = writes and kind ~= "closed"
    local succeeded, reply = pcall(run, body, args, commits)
    if succeeded then
      return reply
    end
    return give_up(reply, commits)
  end
end

-- Nothing is committed, so any writes that the body gathers are dropped.
function entry_point.read(body, formats)
  return wrap(body, formats, false)
end

-- Redis runs such a call even at maxmemory, so that a full queue still drains.
function entry_point.write(body, formats)
  return wrap(body, formats, true)
end

-- Redis refuses such a call at maxmemory, before it starts.
entry_point.grow = entry_point.write

return entry_point
