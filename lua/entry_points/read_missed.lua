-- List the tasks that a task's sequence missed: those that were ahead of it in the line, behind the
-- last one that saved a state, and did not complete.
--
-- The first answer to a running attempt is stored, and those tasks are kept for as long as this one
-- can replay. So each attempt of a turn gets the same answer.
--
-- Arguments: the task's id, and its attempt's number
-- Reply: the ids of the last 100, oldest first
local digits = require("storage.digits")
local entry_point = require("entry_point")
local sequences = require("storage.sequences")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")
local waited_by = require("storage.waited_by")

local MAX_MISSED = 100

local function find_missed(sequence, task)
  local key, from = sequences.missed(sequence), "(" .. digits[sequence.saved_to]
  local to, found = "(" .. task.joined, {}
  for _, id in ipairs(tx.read("ZREVRANGEBYSCORE", key, to, from, "LIMIT", 0, MAX_MISSED)) do
    local missed = tasks.find(id)
    if missed and missed.sequence == sequence.id and not missed.expired then
      table.insert(found, 1, missed)
    end
  end
  return found
end

return entry_point.write(function(args)
  local task = tasks.find(args[1])
  local sequence = task and task.turn and sequences.load(task.sequence)
  if not sequence or task.missed then
    return text.words(task and task.missed)
  end
  local ids, is_running = {}, tasks.load_if_running(args[1], args[2])
  for i, missed in ipairs(find_missed(sequence, task)) do
    ids[i] = missed.id
    if is_running then
      waited_by.add(missed, task)
    end
  end
  task.missed = is_running and table.concat(ids, " ") or nil
  return ids
end)
