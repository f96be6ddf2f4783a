-- Carries out the consequences of a change, in slices: linking parents, creating follow-ups,
-- releasing dependants, waking waiters, reviewing subtasks, and erasing what has expired.
local backlog = require("scheduling.backlog")
local come_to_rest = require("transitions.come_to_rest")
local creating = require("storage.creating")
local erase = require("transitions.erase")
local follow_ups = require("transitions.follow_ups")
local forget_steps = require("transitions.forget_steps")
local link_parents = require("transitions.link_parents")
local measure = require("transitions.measure")
local on_failure = require("transitions.on_failure")
local pass_turn = require("transitions.pass_turn")
local release_dependants = require("transitions.release_dependants")
local retention = require("transitions.retention")
local run_actions = require("transitions.run_actions")
local run_retention = require("transitions.run_retention")
local runs = require("storage.runs")
local sequences = require("storage.sequences")
local subtasks = require("transitions.subtasks")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")
local wake_waiters = require("transitions.wake_waiters")

local propagate = {}

-- `id` names a task, or other work in a backlog. Returns whether nothing is left to do for it.
local function advance(id, limit)
  local task = tasks.load(id)
  tx.work_done = tx.work_done + 1
  local run = not task and runs.named(run_actions.BACKLOG_PREFIX, id)
  local run_to_tidy = not task and runs.named(run_retention.BACKLOG_PREFIX, id)
  local sequence_key = not task and sequences.key_in(id)
  if sequence_key then
    local sequence = sequences.load(sequence_key)
    return not sequence or pass_turn.advance(sequence, limit)
  elseif run then
    return run_actions.advance(run, limit)
  elseif run_to_tidy then
    return run_retention.advance(run_to_tidy, limit)
  elseif id == measure.APPLY_CAP then
    return retention.apply_cap()
  elseif not task then
    creating.finish(id)
    return release_dependants.advance(id, nil, limit) and wake_waiters(id, limit)
  end
  return (not task.on_failure_due or on_failure(task, limit))
    and (not task.link_from or link_parents.advance(task, limit))
    and (not task.recheck_from or release_dependants.recheck(task, limit))
    and (not task.spawning or follow_ups.advance(task, limit))
    and (not task.notify_from or release_dependants.advance(id, task, limit))
    and (not task.has_waiters or not tasks.FINISHED[task.state] or wake_waiters(id, limit))
    and (not task.forget_from or forget_steps.advance(task, limit))
    and (not task.subtasks_from or subtasks.advance(task, limit))
    and (not task.awaits_rest or come_to_rest(task))
    and erase.advance(task, limit)
end

local function until_limit(key, limit)
  while tx.work_done < limit and backlog.any_recent() do
    local id = backlog.pop_recent()
    if not advance(id, limit) then
      backlog.store(key, id)
    end
  end
  backlog.store_recent(key)
end

-- Work for so many `slices` on what this call has added to the backlog. Store the rest at `key`.
function propagate.recent(key, slices)
  until_limit(key, tx.work_done + slices * tx.SLICE)
end

function propagate.stored(key)
  local limit = tx.work_done + tx.SLICE
  repeat
    local id = backlog.pop_stored(key)
    if id then
      backlog.add(id)
    end
    until_limit(key, limit)
  until not id or tx.work_done >= limit
end

-- Do a slice of this call's own backlog, and one of the stored backlog that is next.
function propagate.next_backlog()
  propagate.recent(backlog.FLEET, 1)
  local key = backlog.next_stored()
  if key then
    propagate.stored(key)
  end
end

return propagate
