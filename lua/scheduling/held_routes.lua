-- Keeps a worker whose build is held for a handler (see build_holds.lua) from that handler's tasks.
local build_holds = require("scheduling.build_holds")
local idle = require("scheduling.idle")
local newcomers = require("scheduling.newcomers")
local text = require("storage.text")

local held_routes = {}

-- May a batch (see selection.lua) take from the route? Also returns whether it may take only one
-- task, as a probe. If it may take none, the batch notes the handler in `held`, and when to look
-- again in `look_at`.
function held_routes.admit(batch, route)
  local blocker, breaker = build_holds.blocker(batch.worker.group, route.handler)
  local open_until = blocker and blocker.ends_at
  if not blocker or open_until and newcomers.end_hold_early(breaker, route) then
    return true, breaker ~= nil
  elseif open_until then
    batch.look_at = math.min(batch.look_at or math.huge, newcomers.look_at(breaker, open_until))
  end
  batch.held = text.with_word(batch.held, route.handler)
  idle.offer(route, 0) -- This worker may have been woken for tasks that another build must take.
  return false
end

return held_routes
