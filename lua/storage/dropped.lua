-- The ids of tasks with `keep=False` that have completed. Such a task is dropped: its record goes,
-- and only its id is remembered, so that a repeated enqueue or report still changes nothing.
--
-- A task's field `drop` says whether its id is "random" or was "given". `dropped:random` and
-- `dropped:given` have the ids, by when each task completed. `dropped_tenants` has the tenant of
-- each that had one. Each set has a flag, so that no call reads it while it is empty.
local digits = require("storage.digits")
local flags = require("storage.flags")
local hashes = require("storage.hashes")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local TENANTS, NONE = "dropped_tenants", {}
local SETS = {
  random = { key = "dropped:random", flag = flags.DROPPED_RANDOM_IDS },
  given = { key = "dropped:given", flag = flags.DROPPED_GIVEN_IDS },
}

-- `LINGERING` has the completed tasks that are to be dropped later, by when they completed.
local dropped = { LINGERING = "lingering" }

-- `task` may be peeked.
function dropped.add(id, task)
  local set = SETS[task.drop]
  sorted_sets.add(set.key, id, digits[tx.now])
  if not flags.has_rare(set.flag) then
    flags.set_rare(set.flag, true)
  end
  if task.tenant then
    hashes.set(TENANTS, id, task.tenant)
  end
end

-- A table whose keys are the dropped ones among `list[1]`, `list[1 + stride]`...
function dropped.among(list, stride)
  if not (tx.rare_flags and list[1]) then
    return NONE
  end
  local ids, found = {}, {}
  for at = 1, #list, stride do
    ids[#ids + 1] = list[at]
  end
  for _, set in next, SETS do
    local scores = flags.has_rare(set.flag) and sorted_sets.scores(set.key, ids) or NONE
    for i = 1, #scores do
      if scores[i] then
        found[ids[i]] = true
      end
    end
  end
  return found
end

function dropped.has(id)
  return dropped.among({ id }, 1)[id]
end

-- Would an enqueue of this id change nothing?
function dropped.or_stored(id)
  return tasks.exists(id) or dropped.has(id)
end

-- Free an id for a new task. Returns whether it was remembered.
function dropped.forget(id)
  if not dropped.has(id) then
    return false
  end
  for _, set in next, SETS do
    sorted_sets.remove(set.key, id)
  end
  hashes.set(TENANTS, id, nil)
  return true
end

function dropped.tenant_of(id)
  return hashes.get(TENANTS, id)
end

-- How many ids of a kind are stored. It lacks this call's changes.
function dropped.count(kind)
  return flags.has_rare(SETS[kind].flag) and tx.read("ZCARD", SETS[kind].key) or 0
end

-- Forget up to `count` ids of a kind, whose tasks had completed by `moment`. Returns how many.
function dropped.forget_oldest(kind, moment, count)
  local set = SETS[kind]
  if not flags.has_rare(set.flag) then
    return 0
  end
  local ids = sorted_sets.members_up_to(set.key, moment, count)
  sorted_sets.remove_first(set.key, ids, #ids)
  if ids[1] and tx.read("EXISTS", TENANTS) == 1 then
    for _, id in ipairs(ids) do
      hashes.set(TENANTS, id, nil)
    end
  end
  flags.set_rare(set.flag, sorted_sets.first(set.key) ~= nil)
  return #ids
end

return dropped
