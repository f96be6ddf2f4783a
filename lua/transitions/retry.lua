-- Retries a failed or cancelled task, with its counts reset. A held task is offered to every build
-- again.
local backlog = require("scheduling.backlog")
local budgets = require("transitions.budgets")
local finish = require("transitions.finish")
local holds = require("storage.holds")
local readiness = require("scheduling.readiness")
local release_dependants = require("transitions.release_dependants")
local runs = require("storage.runs")
local sequence_line = require("scheduling.sequence_line")
local sets = require("storage.sets")
local steps = require("storage.steps")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

-- Check the child's `failed_parent` again, since this same call may have retried that parent.
local function reconsider_parents(child)
  for _ = 1, tx.SLICE do
    local id = child.failed_parent
    if not id then
      return
    end
    release_dependants.note_parent_anew(child, id)
    tx.work_done = tx.work_done + 1
    if child.failed_parent == id then
      return
    end
    release_dependants.stop_awaiting_if_free(child)
  end
end

local function obstacle_to_choice(task, options)
  if task.index ~= "held" then
    return (options.choice or options.cause) and "not_held", task.state
  elseif options.cause and options.cause ~= task.fix_cause then
    return "other_cause", task.fix_cause
  end
  return options.choice and not task.can_choose and "no_choice"
end

-- A replay must not go on from the result of a step that has been undone.
local function obstacle_in_steps(task, from_step)
  local undone = task.undone_from and steps.first_from(task, task.undone_from)
  if task.undoing then
    return "undoing", task.undoing
  elseif undone and (from_step or math.huge) > undone then
    return "undone", undone
  elseif from_step and task.guarded_steps and task.revoked then
    return "still_stopping" -- The step in flight would be stored after the others were forgotten.
  elseif not from_step and sequence_line.has_stale_steps(task) then
    return "state_changed"
  end
  return task.needs_from_step and not from_step and "needs_from_step"
end

local function obstacle(task, options, waits_anew)
  local refusal, subject = obstacle_to_choice(task, options)
  if refusal then
    return refusal, subject
  elseif task.state ~= "failed" and task.state ~= "cancelled" and task.index ~= "held" then
    return "wrong_state", task.state
  elseif task.abandoned then
    return "abandoned"
  elseif task.forgotten then
    return "forgotten", task.spawner
  elseif runs.has_expired(task) then
    return "run_expired", task.run
  elseif runs.is_trimmed(task) then
    return "trimmed"
  elseif runs.is_cancelled(task) then
    return "run_cancelled", task.run
  elseif options.from_step and not steps.has_number(task, tonumber(options.from_step)) then
    return "no_step", options.from_step
  elseif task.index == "held" then
    return nil
  end
  refusal, subject = obstacle_in_steps(task, tonumber(options.from_step))
  if refusal then
    return refusal, subject
  end
  if not waits_anew then
    reconsider_parents(task)
    if task.failed_parent then
      return "parent_failed", release_dependants.root_cause(task)
    end
  end
  local holder = tasks.unique_rival(task)
  return holder and "unique_taken", holder
end

-- Must a cancelled task that never started check all its parents again? With `on_parent_failure`
-- "run" it must, because their cancel released it. It also must if it is retried `in_crowd`,
-- because it may be revived before they are.
local function must_wait_anew(task, options)
  return task.has_parents
    and task.state == "cancelled"
    and task.attempt == 0
    and (options.in_crowd or task.on_parent_failure == "run")
end

local function rewind(task, from_step)
  task.forget_from = math.min(from_step + 0, task.forget_from or math.huge)
  task.rewound_after, task.needs_from_step, task.undone_from = task.attempt, nil, nil
  sequence_line.accept_state(task)
  finish.stop_steps(task)
  holds.resolve(task)
  backlog.add(task.id)
end

-- A held task has not failed, so its counts stay as they are.
local function release(task, choice)
  holds.release(task.id)
  task.choice, task.tried_by = choice, nil
  readiness.update(task)
end

-- `options` may have:
--   budget          a new budget
--   max_followups   a new cap on follow-ups and subtasks
--   from_step       the number of the first step to forget
--   in_crowd        set if the task is retried together with its run or its spawner
--   choice, cause   for a held task: what to do about the call, and the cause that the person saw
--
-- Refusals: "wrong_state", state | "forgotten", spawner | "run_cancelled", run |
-- "parent_failed", root cause | "unique_taken", holder | "budget_too_low", spent |
-- "needs_from_step" | "not_held", state | "other_cause", its cause | "no_choice" |
-- "run_expired", run | "trimmed" | "no_step", its number | "still_stopping" |
-- "state_changed" | "undoing", the undo that is under way | "undone", the oldest undone step |
-- "cap_too_low", the lowest cap that would do | "abandoned"
return function(task, options)
  local waits_anew = must_wait_anew(task, options)
  local refusal, subject = obstacle(task, options, waits_anew)
  if refusal then
    return refusal, subject
  end
  refusal, subject = budgets.replace(task, options.budget, tonumber(options.max_followups))
  if refusal then
    return refusal, subject
  end
  if options.from_step then
    rewind(task, options.from_step)
  end
  if task.index == "held" then
    return release(task, options.choice)
  end
  task.failures, task.deferrals, task.free_restarts, task.unpriced_cost = nil, nil, nil, nil
  tasks.forget_outages(task)
  if not options.in_crowd and tasks.has_expired(task) then -- A person asked for this very task.
    task.expires_at = nil
  end
  if waits_anew then
    task.awaiting, task.recheck_from = "1", 0
    sets.delete("broken:" .. task.id)
    backlog.add(task.id)
  end
  finish.revive(task)
end
