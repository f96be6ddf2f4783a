-- What a person does to a task or a run. Each action returns nothing, or a refusal and its subject.
local backlog = require("scheduling.backlog")
local build_holds = require("scheduling.build_holds")
local dropped = require("storage.dropped")
local erase = require("transitions.erase")
local events = require("storage.events")
local finish = require("transitions.finish")
local history = require("storage.history")
local names = require("storage.names")
local questions = require("scheduling.questions")
local readiness = require("scheduling.readiness")
local resolve_step = require("transitions.resolve_step")
local retention = require("transitions.retention")
local retry = require("transitions.retry")
local run_actions = require("transitions.run_actions")
local run_retention = require("transitions.run_retention")
local runs = require("storage.runs")
local staleness = require("transitions.staleness")
local steps = require("storage.steps")
local tasks = require("storage.tasks")
local text = require("storage.text")

local operator = {}

-- The question id that an answer gives if it is meant for a plain approval, and not a question.
local NO_QUESTION = "-"

local PAST = {
  approve = "approved",
  reject = "rejected",
  cancel = "cancelled",
  purge = "purged",
  resolve = "retried",
  retry = "retried",
}

-- Refusals: "wrong_state", state | "stale_question", the id of the one that is posed
local function answer(task, options, action)
  local step = questions.posed(task)
  if step and options.question and not questions.has_id(step, options.question) then
    return "stale_question", questions.id_of(step)
  elseif not step and (options.question or NO_QUESTION) ~= NO_QUESTION then
    return "stale_question"
  elseif not (step or task.approval and task.state == "pending") then
    return "wrong_state", task.state
  end
  history.add_note(task, action, options.by, options.note)
  if step then
    questions.answer(task, step, action == "approve", options.note)
  elseif action == "approve" then
    task.approval = nil
    readiness.update(task)
  else
    finish.cancel(task)
  end
end

function operator.approve(task, options)
  return answer(task, options, "approve")
end

function operator.reject(task, options)
  return answer(task, options, "reject")
end

-- The cause for which the task is held, or the name of the build's hold that keeps it waiting.
local function awaited_fix(task)
  if task.state == "ready" then
    local blocker = build_holds.of_route(names.lanes[task.lane].route)
    return blocker and blocker.subject
  end
  return task.index == "held" and task.fix_cause
end

-- Refusals: "wrong_state", state | "stopped", if it had failed but was still finishing its steps |
-- "not_held_for", the `cause` that it was to be held for | "is_undo", the task that it undoes
function operator.cancel(task, options)
  if options.cause and options.cause ~= awaited_fix(task) then
    return "not_held_for", options.cause
  elseif options.spares_undos and task.undoes then
    return "is_undo", task.undoes
  elseif options.abandons and task.state ~= "completed" then
    if not task.abandoned then
      history.add_note(task, "cancel", options.by)
    end
    return finish.abandon(task)
  elseif not tasks.FINISHED[task.state] then
    history.add_note(task, "cancel", options.by)
    finish.cancel(task)
    return
  end
  local was_finishing = finish.stop_steps(task)
  if was_finishing then
    history.add_note(task, "cancel", options.by)
  end
  -- A program's second cancel succeeds. One from the console, which has `seen_at`, is refused.
  if task.state ~= "cancelled" or options.seen_at then
    return was_finishing and "stopped" or "wrong_state", task.state
  end
end

-- A purge ends the task's retention now. Refusals: "wrong_state", state | "still_stopping"
function operator.purge(task)
  if not tasks.FINISHED[task.state] then
    return "wrong_state", task.state
  elseif task.index == "running" then
    return "still_stopping"
  end
  if task.run then
    backlog.add(run_retention.BACKLOG_PREFIX .. task.run)
  end
  retention.expire(task)
  -- Its run has no more use for a forgotten subtask, and a new spawn may need its id.
  if task.forgotten and not task.expired then
    erase.expire(task)
  end
end

-- Refusals: see retry.lua
function operator.retry(task, options)
  local refusal, subject = retry(task, options)
  if not refusal then
    history.add_note(task, "retry", options.by, options.note, options.choice)
  end
  return refusal, subject
end

-- The `note` is the result for the step whose key is `step`. Refusals: see resolve_step.lua
function operator.resolve(task, options)
  local refusal, subject = resolve_step(task, options.step, options.note)
  if not refusal then
    local note = "Step " .. steps.number_of(task, options.step) .. " was given its result."
    history.add_note(task, "retry", options.by, note)
  end
  return refusal, subject
end

-- One event stands for a whole request, so that a bulk action cannot push all else out of the
-- stream. It names the first task that changed.
local function announce(action, task, options)
  if options.announce then
    local details = { by = options.by, among = options.announce ~= "1" and options.announce }
    details.choice = options.choice
    events.about_task("task_" .. PAST[action], task, details)
    options.announce, options.is_announced = nil, true
  end
end

local function apply_to_run(run, action, options)
  local changes = not (action == "cancel" and run.is_cancelled)
  local refusal, subject = run_actions[action](run, options)
  if changes and not refusal then
    events.emit("run_" .. PAST[action], run.id, { by = options.by })
  end
  return refusal, subject
end

local function apply_to_task(task, action, options)
  local is_done = task.abandoned or task.state == "cancelled" and not options.abandons
  local changes = not (action == "cancel" and is_done)
  local refusal, subject = operator[action](task, options)
  if changes and not refusal then
    announce(action, task, options)
  end
  return refusal, subject
end

local function apply_to(id, action, options)
  local run = options.to_runs and runs.find(id)
  local task = not run and tasks.find(id)
  if action == "purge" and not options.to_runs and dropped.forget(id) and not task then
    return
  elseif not (run or task) and dropped.has(id) and not options.to_runs then
    return "wrong_state", "completed"
  elseif not (run or task) or task and options.to_runs and task.run then
    return "not_found"
  end
  local seen_at, refusal, subject = options.seen_at and tonumber(options.seen_at), nil, nil
  if seen_at and run then
    refusal, subject = staleness.of_run(run, seen_at, action)
  elseif seen_at then
    refusal, subject = staleness.of_task(task, seen_at, options["states:" .. id])
  end
  if refusal then
    return refusal, subject
  end
  return (run and apply_to_run or apply_to_task)(run or task, action, options)
end

-- Apply an action to those of `ids[from]` on. `lines` may have `by`, `to_runs`, `budget`,
-- `max_followups`, `from_step`, `choice`, `cause`, `question`, `spares_undos` and `abandons`;
-- `seen_at` and `states:ID` (see staleness.lua); and `announce`, the size of a request that has no
-- event yet.
--
-- Returns a line for each: "ok", "not_found", or the refusal and its subject. A last line of
-- "announced" says that the request now has its event.
function operator.apply(action, note, lines, ids, from)
  local options, results = text.fields(lines, { note = note }), {}
  for at = from, #ids do
    local refusal, subject = apply_to(ids[at], action, options)
    results[#results + 1] = subject and refusal .. " " .. subject or refusal or "ok"
  end
  results[#results + 1] = options.is_announced and "announced" or nil
  return table.concat(results, "\n")
end

return operator
