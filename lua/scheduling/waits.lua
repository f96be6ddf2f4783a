-- The open waits that a task's latest attempt has reached, and what will wake the task.
--
--   waits:<id>        the waits' keys, by when each is due: its deadline, or when it was woken
--   wait_terms:<id>   under "signal <name>", the keys of the waits for that signal, or "many";
--                     under "tasks <key>", how many more tasks must end for that wait;
--                     under "try <key>", what a step waits for before its next try
--   watching:<id>     "<key> <task id>" for each awaited task that has not ended, by step number
--   waiters:<id>      for an awaited task: "<waiting task's id> <key>" of each wait for it
--
-- A wait ends only inside an attempt, and each attempt lists its waits anew. So a wait that the
-- handler no longer reaches takes no signal, and wakes nothing.
local hashes = require("storage.hashes")
local readiness = require("scheduling.readiness")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local text = require("storage.text")
local tx = require("storage.transaction")

local NEVER = 2 ^ 53
-- With more waits than this for one signal, "many" is stored, and the signal always wakes the task.
local MAX_LISTENERS, MANY = 16, "many"

local waits = {}

function waits.clear(task)
  sorted_sets.delete("waits:" .. task.id)
  sorted_sets.delete("watching:" .. task.id)
  hashes.delete("wait_terms:" .. task.id)
end

function waits.add(task, step)
  sorted_sets.add("waits:" .. task.id, step.key, step.ends_at or NEVER)
end

function waits.remove(task, key)
  sorted_sets.remove("waits:" .. task.id, key)
  if task.question == key then
    task.question = nil
  end
end

-- A step waits before a try. It may have no row yet, so its `name` is kept here. `terms` has
-- `waiting_for`, and may have a `subject` and `ends_at`.
function waits.add_try(task, key, terms, name)
  task.has_steps, terms.name = "1", name
  waits.add(task, { key = key, ends_at = terms.ends_at })
  hashes.set("wait_terms:" .. task.id, "try " .. key, text.lines(terms))
end

-- The `terms` of `add_try`, as text, with the `name`. Nil if this is not such a wait.
function waits.try_terms(task, key)
  local lines = hashes.get("wait_terms:" .. task.id, "try " .. key)
  return lines and text.fields(lines)
end

function waits.remove_try(task, key)
  if waits.try_terms(task, key) then
    waits.remove(task, key)
    hashes.set("wait_terms:" .. task.id, "try " .. key, nil)
  end
end

function waits.has(task, key)
  return sorted_sets.score("waits:" .. task.id, key) ~= nil
end

-- The keys of up to `count` waits, in the order in which they are due.
function waits.first(task, count)
  return sorted_sets.members_up_to("waits:" .. task.id, math.huge, count)
end

-- The keys of some of the waits that can end now.
function waits.due(task)
  return sorted_sets.members_up_to("waits:" .. task.id, tx.now, 4 * tx.SLICE)
end

-- When the first wait is due, or nil if none has a deadline. A task with no waits is due now.
function waits.due_at(task)
  local key, at = sorted_sets.first("waits:" .. task.id)
  return not key and tx.now or at < NEVER and at or nil
end

-- Mark a wait as due, and resume the task if it is suspended. An attempt that is still running
-- finds the mark when it suspends.
function waits.wake(task, key)
  if key ~= MANY and not waits.has(task, key) then
    return
  end
  sorted_sets.add("waits:" .. task.id, key, tx.now)
  if task.suspended then
    states.end_suspension(task)
    task.due_at = nil
    readiness.update(task)
  end
end

local function listeners(task, name)
  local keys = {}
  for _, key in ipairs(text.words(hashes.get("wait_terms:" .. task.id, "signal " .. name))) do
    keys[#keys + 1] = (key == MANY or waits.has(task, key)) and key or nil
  end
  return keys
end

function waits.listen(task, key, name)
  local keys = listeners(task, name)
  local listed = table.concat(keys, " ")
  if listed ~= MANY and not text.has_word(listed, key) then
    listed = #keys < MAX_LISTENERS and listed .. " " .. key or MANY
    hashes.set("wait_terms:" .. task.id, "signal " .. name, listed)
  end
  tx.work_done = tx.work_done + (1 + #keys) / 4
end

function waits.signal_arrived(task, name)
  for _, key in ipairs(listeners(task, name)) do
    waits.wake(task, key)
  end
end

local function endings_needed(task, key)
  return hashes.number("wait_terms:" .. task.id, "tasks " .. key)
end

local function set_endings_needed(task, key, count)
  hashes.set("wait_terms:" .. task.id, "tasks " .. key, count)
end

local function is_watching(task, key, other_id)
  return sorted_sets.score("watching:" .. task.id, key .. " " .. other_id) ~= nil
end

-- Begin a wait that ends once all but `spare` of its tasks have. From here on, its count changes
-- only together with `watching`, so a repeated call cannot count a task twice, or miss one.
function waits.begin_watching(task, key, spare)
  if not endings_needed(task, key) then
    set_endings_needed(task, key, 0 - spare)
  end
end

function waits.watch(task, step, other)
  if not is_watching(task, step.key, other.id) then
    other.watched, other.has_waiters = "1", "1"
    sorted_sets.add("waiters:" .. other.id, task.id .. " " .. step.key, 0)
    sorted_sets.add("watching:" .. task.id, step.key .. " " .. other.id, step.number)
    set_endings_needed(task, step.key, endings_needed(task, step.key) + 1)
  end
end

-- Returns whether the wait was watching the other task.
function waits.unwatch(task, key, other_id)
  local was_watched = is_watching(task, key, other_id)
  if was_watched then
    sorted_sets.remove("watching:" .. task.id, key .. " " .. other_id)
    set_endings_needed(task, key, (endings_needed(task, key) or 0) - 1)
  end
  return was_watched
end

function waits.wake_if_enough_ended(task, key)
  if endings_needed(task, key) <= 0 then
    waits.wake(task, key)
  end
end

-- The ids of up to `count` tasks that a wait still watches.
function waits.watched_by(task, step, count)
  local entries, ids = sorted_sets.range("watching:" .. task.id, step.number + 0, count), {}
  for i = 1, #entries, 2 do
    ids[#ids + 1] = entries[i + 1] == step.number + 0 and text.words(entries[i])[2] or nil
  end
  return ids
end

return waits
