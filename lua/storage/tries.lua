-- The tries of steps that hold something while they run, such as a slot or part of a budget.
--
-- `tries:<id>` has lines for each, under its step's key. The record's `running_tries` counts them.
-- A loaded try has those lines as text, its step's `key`, and an `id` that no other running try or
-- task has.
local hashes = require("storage.hashes")
local text = require("storage.text")

local tries = {}

function tries.id_of(task, key)
  return task.id .. " " .. key
end

function tries.load(task, key)
  local lines = task.running_tries and hashes.get("tries:" .. task.id, key)
  return lines and text.fields(lines, { key = key, id = tries.id_of(task, key) }) or nil
end

-- The running tries of the steps around a step, innermost first. `within` has those steps' keys as
-- words, outermost first.
function tries.around(task, within)
  local found = {}
  for _, key in ipairs(text.words(within)) do
    local try = tries.load(task, key)
    if try then
      table.insert(found, 1, try)
    end
  end
  return found
end

-- The needs of those tries, added to the words `needs`. Nil if there are none.
function tries.needs_around(task, within, needs)
  for _, try in ipairs(tries.around(task, within)) do
    for _, name in ipairs(text.words(try.needs)) do
      needs = text.with_word(needs, name)
    end
  end
  return needs
end

function tries.save(task, try)
  local key, id = try.key, try.id
  try.key, try.id = nil, nil
  hashes.set("tries:" .. task.id, key, text.lines(try))
  try.key, try.id = key, id
end

function tries.add(task, try)
  tries.save(task, try)
  task.running_tries = (task.running_tries or 0) + 1
  task.parts = text.with_word(task.parts, "tries") -- So that release 1.1 erases the key too.
end

function tries.remove(task, try)
  hashes.set("tries:" .. task.id, try.key, nil)
  task.running_tries = task.running_tries + 0 > 1 and task.running_tries - 1 or nil
end

-- The task's running tries, in the order of their keys. It lacks those that this call has added.
function tries.all(task)
  local keys, found = {}, {}
  for key in pairs(hashes.all("tries:" .. task.id)) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  for _, key in ipairs(keys) do
    found[#found + 1] = tries.load(task, key)
  end
  return found
end

return tries
