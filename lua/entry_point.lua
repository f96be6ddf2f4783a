-- Wraps the body of each entry point: checks the stored format, runs the body, and commits.
--
-- A file calls one of `read`, `write` and `grow`. The loader sees which, and sets the script's
-- flags to match. The body runs only on this release's format, unless `formats` says otherwise:
-- "any", or "or_newer" for a call that a worker needs to finish its attempts after an upgrade.
local damage = require("storage.damage")
local format = require("storage.format")
local tx = require("storage.transaction")

local entry_point = {}

local function format_error(formats)
  if formats == "any" then
    return nil
  elseif format.needs_migration() then
    return "RTQMIGRATE the namespace is not yet in format " .. tx.FORMAT
  end
  return formats ~= "or_newer" and format.newer() and "RTQFORMAT " .. format.newer()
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

local function wrap(body, formats, commits)
  return function(keys, args)
    tx.begin(keys)
    local refusal = tx.format ~= tx.FORMAT and format_error(formats)
    if refusal then
      return redis.error_reply(refusal)
    end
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
