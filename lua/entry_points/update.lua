-- Writes from inside attempts, each fenced by its claim (see transitions/update.lua).
--
-- A write that the handler waits for has a number, and these rise within an attempt. So a number
-- that has been seen marks a repeat. Every write also names the number of the attempt's previous
-- such write, which reveals a write that a failover or a restore has lost.
--
-- Arguments: for each write, id, token, number (or 0), previous number (or 0), kind, a count, and
--   that many pairs of a field's name and its value. rtq/_attempts/writes.py lists the fields.
-- Reply: for each write handled, one of these. The rest must be sent again.
--   its named fields   these include `over` if the task has ended, and the attempt may only store
--                      the results of its steps in flight
--   lost, 1            Redis lacks an earlier write of the attempt, so this one was not made
--   0                  the claim is over
local backlog = require("scheduling.backlog")
local claim = require("transitions.claim")
local entry_point = require("entry_point")
local finish = require("transitions.finish")
local propagate = require("transitions.propagate")
local runs = require("storage.runs")
local step_guard = require("transitions.step_guard")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")
local update = require("transitions.update")

-- These kinds begin something, which an attempt may not do once its task has ended.
-- stylua: ignore
local BEGINS = text.positions({
  "spawn", "sleep", "receive", "ask", "wait_for", "require_room", "start_try", "due",
})

local function may_write(task)
  return task and (not task.revoked or task.finishes_steps or task.guarded_steps)
end

local function apply(id, token, number, previous, kind, write)
  local task = tasks.load_if_claimed_by(id, token)
  if task and not task.revoked and runs.is_cancelled(task) then
    finish.cancel(task)
  end
  if not may_write(task) then
    return 0
  elseif (task.last_update or 0) < previous then
    return { "lost", 1 }
  end
  claim.mark_started(task)
  local is_new = number > (task.last_update or 0)
  if is_new then
    task.last_update = number
  end
  local is_refused = task.revoked and BEGINS[kind] and not step_guard.encloses(task, write)
  local reply = not is_refused and update[kind](task, write, is_new) or {}
  reply.over = task.revoked and 1
  return may_write(task) and text.named(reply) or 0
end

return entry_point.write(function(args)
  local results, at = {}, 1
  while at <= #args and tx.work_done < 2 * tx.SLICE do
    local id, token, number, previous, kind, count = unpack(args, at, at + 5)
    local write = {}
    at = at + 6
    for _ = 1, count + 0 do
      write[args[at]], at = args[at + 1], at + 2
    end
    results[#results + 1] = apply(id, token, number + 0, previous + 0, kind, write)
  end
  propagate.recent(backlog.FLEET, 1)
  return results
end, "newer closed")
