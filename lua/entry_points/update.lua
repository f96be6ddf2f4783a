-- Writes from inside attempts, each fenced by its claim (see transitions/update.lua).
--
-- A write that waits for its answer has a number, and these rise within an attempt. Every write
-- also names the previous such number, which exposes writes that a failover or a restore has lost.
--
-- Arguments: for each write, id, token, previous number (or 0), kind, value, number, a count, and
--   so many more arguments
-- Reply: for each write handled, one of these. The rest must be sent again.
--   its named fields   these include `over` if the task has ended, and the attempt may only store
--                      what its steps in flight come to
--   lost, 1            Redis lacks an earlier write of the attempt, so this one was not made
--   0                  the claim is over
local backlog = require("scheduling.backlog")
local claim = require("transitions.claim")
local entry_point = require("entry_point")
local finish = require("transitions.finish")
local propagate = require("transitions.propagate")
local runs = require("storage.runs")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")
local update = require("transitions.update")

-- Nobody waits for these kinds. Their numbers count bytes or values, and not writes.
local UNAWAITED = { progress = true, output = true, print = true, emit = true }

-- These kinds begin something, which an attempt may not do once its task has ended.
local BEGINS = {
  spawn = true,
  sleep = true,
  receive = true,
  ask = true,
  wait_for = true,
  require_room = true,
  due = true,
}

local function may_write(task)
  return task and (not task.revoked or task.finishes_steps)
end

local function write(id, token, previous, kind, value, number, more)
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
  local is_refused = task.revoked and BEGINS[kind]
  local reply = not is_refused and update[kind](task, value, number, more) or {}
  if not UNAWAITED[kind] and number > (task.last_update or 0) then
    task.last_update = number
  end
  reply.over = task.revoked and 1
  return may_write(task) and text.named(reply) or 0
end

return entry_point.write(function(args)
  local results, at = {}, 1
  while at <= #args and tx.work_done < 2 * tx.SLICE do
    local id, token, previous, kind, value, number, count = unpack(args, at, at + 6)
    local more = { unpack(args, at + 7, at + 6 + count) }
    results[#results + 1] = write(id, token, previous + 0, kind, value, number + 0, more)
    at = at + 7 + count
  end
  propagate.recent(backlog.FLEET, 1)
  return results
end, "or_newer")
