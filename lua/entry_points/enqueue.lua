-- Create tasks. Repeating a call finds its ids and changes nothing.
--
-- Arguments: calls (see transitions/create.lua). The client checks a very long list of parents.
-- Reply, one of:
--   holders          the id and the holder's id of each call whose unique key was taken
--   unknown_parent   the id of a parent that does not exist; nothing was written
--   erasing          an id whose old task is still being erased; nothing was written
--   busy             the key of a sequence that rejects a call; nothing was written
local create = require("transitions.create")
local dropped = require("storage.dropped")
local entry_point = require("entry_point")
local link_parents = require("transitions.link_parents")
local run_retention = require("transitions.run_retention")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

local WIDTH = create.CALL_WIDTH
local MAX_CHECKED = 4 * tx.SLICE

local function unknown_parent(calls)
  local earlier, checked = {}, 0
  for at = 1, #calls, WIDTH do
    local id, after = calls[at], calls[at + 4]
    if after ~= "" and not dropped.or_stored(id) then
      for parent in string.gmatch(after, "[^ ]+") do
        checked = checked + 1
        if checked > MAX_CHECKED then
          return nil
        elseif not (earlier[parent] or link_parents.exists(parent)) then
          return parent
        end
      end
    end
    earlier[id] = true
  end
end

local function any_parents(calls)
  for at = WIDTH, #calls, WIDTH do
    if calls[at] ~= "" then
      return true
    end
  end
end

local function id_being_erased(calls)
  for at = 1, #calls, WIDTH do
    local task = tasks.load(calls[at])
    -- Wait for an expiring run too, or a plan that is submitted again would be stored only in part.
    if task and (task.erasing or run_retention.is_expiring(task)) then
      return calls[at]
    end
  end
end

return entry_point.grow(function(calls)
  local erasing = not tasks.expect_new(calls, WIDTH) and id_being_erased(calls)
  local unknown = not erasing and any_parents(calls) and unknown_parent(calls)
  if erasing or unknown then
    return text.named({ erasing = erasing, unknown_parent = unknown })
  end
  local holders, busy = create.tasks(calls, MAX_CHECKED + 1)
  if busy then
    tx.roll_back()
    return { "busy", busy }
  end
  return { "holders", holders }
end)
