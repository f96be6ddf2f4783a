-- After a call has failed, find the task keys that something other than rtq has overwritten.
--
-- Otherwise every round would fail on the same task, and the worker would be stuck. A damaged key
-- is renamed to `damaged:<key>`, and later calls treat it as lost.
local hashes = require("storage.hashes")
local tasks = require("storage.tasks")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")

local KEEP_MS = 7 * 24 * 3600 * 1000

local damage = {}

local function is_lane(name)
  return name and string.find(name, "^[^ ]+ %-?%d+ [^ ]+")
end

local function is_sound(id)
  local task = hashes.all("task:" .. id)
  for name, value in pairs(task) do
    local is_amount = name == "spent" or name == "budget"
    if tasks.NUMERIC[name] and not string.find(value, "^-?%d+$") then
      return false
    elseif is_amount and not string.find(value, "^%d+%.?%d*$") then
      return false
    end
  end
  tasks.after_read(task)
  return not next(task)
    or task.serial
      and task.enqueued_at
      and is_lane(task.lane)
      and (task.index ~= "running" or task.token and pcall(tokens.claim_of, task))
      and (not tasks.FINISHED[task.state] or task.finished_at)
end

local function is_other_than(type_name, key)
  local found = tx.read("TYPE", key)
  found = found.ok or found
  return found ~= type_name and found ~= "none"
end

local function damaged_keys(id)
  local keys = {}
  if is_other_than("hash", "task:" .. id) or not is_sound(id) then
    keys[1] = "task:" .. id
  end
  keys[#keys + 1] = is_other_than("zset", "children:" .. id) and "children:" .. id or nil
  for name, part in pairs(tasks.PARTS) do
    keys[#keys + 1] = is_other_than(part.type, name .. ":" .. id) and name .. ":" .. id or nil
  end
  return keys
end

-- The damaged keys of the tasks that the call has read.
function damage.find()
  local keys = {}
  tx.deleted = {} -- The call will not commit, so the keys that it deleted still exist.
  local ids = tasks.ids_met()
  if tx.last_read then
    ids[tx.last_read] = true
  end
  for id in pairs(ids) do
    for _, key in ipairs(damaged_keys(id)) do
      keys[#keys + 1] = key
    end
  end
  return keys
end

function damage.set_aside(keys)
  for _, key in ipairs(keys) do
    redis.call("RENAME", tx.prefix .. key, tx.prefix .. "damaged:" .. key)
    redis.call("PEXPIRE", tx.prefix .. "damaged:" .. key, KEEP_MS)
  end
end

return damage
