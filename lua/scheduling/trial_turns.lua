-- At a full limit, held tasks that a build is to try take turns with ordinary tasks.
--
-- A held task is in no lane, so it cannot stand in a limit's line. Its worker asks for a turn in
-- `trial_turn:<name>`, which is "<1 if due> <weight> <group> <task id>". The turn is due once an
-- ordinary task has started, and the limit then keeps room for it. The key expires unless the
-- worker keeps asking.
local digits = require("storage.digits")
local idle = require("scheduling.idle")
local limits = require("scheduling.limits")
local strings = require("storage.strings")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

-- How long a turn outlasts the time at which its worker should have come back.
local PATIENCE_MS = 3000

local trial_turns = {}

local load = tx.memo(function(name)
  local stored = limits.is_shared(name) and strings.get_expiring("trial_turn", name) or ""
  local due, weight, group, id = string.match(stored, "^(%d) (%d+) ([^ ]+) (.*)$")
  return { is_due = due == "1", weight = weight and weight + 0, group = group, id = id }
end)

local function save(name, turn, lifetime_ms)
  local words = { turn.is_due and "1" or "0", digits[turn.weight], turn.group, turn.id }
  strings.set_expiring("trial_turn", name, table.concat(words, " "), lifetime_ms)
end

-- A group's held task has found no room. `free_at` is when there will be some, if that is known.
function trial_turns.ask(lane, task, group_id, free_at)
  for _, name in ipairs(lane.needs) do
    if limits.is_shared(name) then
      local turn = load(name)
      turn.weight, turn.group, turn.id = limits.weight(task, name), group_id, task.id
      save(name, turn, math.max((free_at or 0) - tx.now, 0) + PATIENCE_MS)
    end
  end
end

-- An ordinary task has taken some of the limit.
function trial_turns.make_due(name)
  local turn = load(name)
  if turn.id and not turn.is_due then
    turn.is_due = true
    save(name, turn, math.max(strings.time_left("trial_turn", name) or 0, PATIENCE_MS))
  end
end

-- The turn for which the limit keeps room, if there is one: its `weight`, and its task's `id`.
function trial_turns.due(name)
  return tx.newest_held_lane and load(name).is_due and load(name) or nil
end

-- An attempt has given back its share of the limit.
function trial_turns.announce_room(name)
  if trial_turns.due(name) then
    idle.wake(load(name).group, 1)
  end
end

-- A held task of the lane starts, so ordinary tasks are next.
function trial_turns.finish(lane)
  for _, name in ipairs(lane.needs) do
    local turn = load(name)
    if turn.id then
      turn.id, turn.is_due = nil, false
      strings.delete("trial_turn:" .. name)
      timers.bring_forward("limit " .. name, tx.now)
    end
  end
end

return trial_turns
