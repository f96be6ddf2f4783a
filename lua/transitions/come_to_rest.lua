-- A task with `awaits_rest` has changed. Go on with its undos, and once it is at rest, release what
-- waited for that. storage/rest.lua says what that means.
local debounce = require("transitions.debounce")
local finish = require("transitions.finish")
local pass_turn = require("transitions.pass_turn")
local rest = require("storage.rest")
local undo = require("transitions.undo")

-- Returns whether nothing more can be done now. The task returns to the backlog when it changes.
return function(task)
  if rest.has_stopped(task) and not rest.is_reached(task) and not undo.advance(task) then
    return false
  elseif not rest.is_reached(task) then
    return true
  end
  if task.unique then
    debounce.give_up_key(task)
  end
  rest.stop_awaiting(task)
  if task.state ~= "completed" then -- A debounced child has waited until now.
    finish.notify_children(task)
  end
  if task.sequence then
    pass_turn.after(task)
  end
  if task.undoes then
    undo.release_next(task)
  end
  return true
end
