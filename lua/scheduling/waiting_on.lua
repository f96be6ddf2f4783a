-- Lists everything that a task waits for. Each row has a `kind`, and may have `subject`, `ends_at`,
-- `text`, `about`, and the ids of other `tasks`.
local blockers = require("scheduling.blockers")
local limits = require("scheduling.limits")
local names = require("storage.names")
local questions = require("scheduling.questions")
local risky_tasks = require("scheduling.risky_tasks")
local sequence_line = require("scheduling.sequence_line")
local steps = require("storage.steps")
local tasks = require("storage.tasks")
local tenants = require("scheduling.tenants")
local text = require("storage.text")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")
local waiting_steps = require("storage.waiting_steps")
local waits = require("scheduling.waits")

local MAX_WAITS = 10

local function add_wait(rows, task, step)
  local kind, subjects
  if step.kind == "ask" then
    return -- `handler_waits` adds the question that is posed.
  elseif step.kind == "sleep" then
    kind, subjects = "sleep", { step.subjects or false }
  elseif step.kind == "receive" then
    kind, subjects = "signal", text.words(step.subjects)
  else
    kind, subjects = "task", waits.watched_by(task, step, MAX_WAITS)
  end
  for i = 1, math.min(#subjects, MAX_WAITS - #rows) do
    rows[#rows + 1] = { kind = kind, subject = subjects[i], ends_at = step.ends_at }
  end
end

local lane_blockers = tx.memo(function(id)
  local rows = blockers.all(names.lanes[id])
  for _, row in ipairs(rows) do
    if row.kind == "concurrency" then
      row.tasks = limits.holders(row.subject, MAX_WAITS)
    elseif row.kind == "reserved" then
      row.kind = "turn" -- The public name of this kind of `Wait`.
      row.tasks = { row.kept_for or blockers.next_in(row.ahead) }
      row.ahead, row.kept_for = nil, nil
    end
    row.look_at = nil
  end
  return rows
end)

-- What keeps a step in line from starting. With nothing else, it is about to be woken.
local function step_blockers(step, try)
  local lane = names.lanes[step.lane]
  if lane.account then
    return { { kind = "budget", subject = try.subject, ends_at = try.frees_at } }
  end
  local rows = lane_blockers(lane.id)
  return rows[1] and rows
    or { { kind = "turn", subject = lane.needs[1], tasks = { blockers.next_in(lane) } } }
end

-- Add rows for the first of the task's steps in each lane, with the step's name as their `text`.
local function add_steps_in_line(rows, task)
  local seen = {}
  for _, step in ipairs(waiting_steps.all(task)) do
    local try = not (step.woken or seen[step.lane]) and waits.try_terms(task, step.key)
    for _, blocker in ipairs(try and #rows < MAX_WAITS and step_blockers(step, try) or {}) do
      local row = { kind = blocker.kind, subject = blocker.subject, ends_at = blocker.ends_at }
      row.tasks, row.text, seen[step.lane] = blocker.tasks, try.name, true
      rows[#rows + 1] = row
    end
  end
end

-- What the task's handler waits for. A question can be answered while other steps still run.
local function handler_waits(task)
  local rows, posed = {}, questions.posed(task)
  if posed then
    local id = questions.id_of(posed)
    rows[1] = { kind = "question", subject = id, text = posed.name, ends_at = posed.ends_at }
    rows[1].about, rows[1].sealed = posed.about, posed.sealed
  end
  if task.waiting_steps and (task.suspended or task.index == "running") then
    add_steps_in_line(rows, task)
  end
  for _, key in ipairs(task.suspended and waits.first(task, MAX_WAITS) or {}) do
    local try = waits.try_terms(task, key)
    if try and not try.is_in_line then
      local kind, ends_at = try.waiting_for, try.ends_at
      rows[#rows + 1] = { kind = kind, subject = try.subject, ends_at = ends_at, text = try.name }
    elseif not try then
      add_wait(rows, task, steps.load(task, key) or { kind = "sleep" })
    end
  end
  return rows
end

local function own_waits(task)
  local rows = handler_waits(task)
  if task.index == "held" then
    table.insert(rows, 1, { kind = "fix", subject = task.fix_cause })
  end
  if task.awaiting then
    for _, id in ipairs(tx.read("SRANDMEMBER", "awaited:" .. task.id, MAX_WAITS)) do
      rows[#rows + 1] = { kind = "parent", subject = id }
    end
  end
  if task.joined and not task.turn then
    local ahead = sequence_line.ahead_of(task)
    rows[#rows + 1] = { kind = "sequence", subject = task.sequence, tasks = ahead }
  end
  if task.index == "running" then
    rows[#rows + 1] = { kind = "stopping", subject = tokens.claim_of(task).worker }
  end
  if task.approval then
    rows[#rows + 1] = { kind = "approval" }
  end
  if (task.not_before or 0) > tx.now then
    local subject = task.debounce_ms and "debounce"
    rows[#rows + 1] = { kind = "date", subject = subject, ends_at = task.not_before }
  end
  if risky_tasks.is_waiting(task) then
    rows[#rows + 1] = { kind = "isolation" }
  elseif (task.due_at or 0) > tx.now and not task.suspended then
    local kind = task.error_kind == "deferred" and "deferral" or "backoff"
    rows[#rows + 1] = { kind = kind, ends_at = task.due_at }
  end
  return rows
end

local function lane_waits(id)
  local rows = lane_blockers(id)
  return rows[1] and rows or { { kind = "slot", subject = names.lanes[id].queue } }
end

local function with_next_tenant(rows, task)
  local lane = names.lanes[task.lane]
  if not tenants.are_in(lane) then
    return rows
  end
  local id, tenant = tenants.next(lane)
  rows = { unpack(rows) }
  rows[#rows + 1] = tenant ~= task.tenant and { kind = "tenant", subject = tenant, tasks = { id } }
    or nil
  return rows
end

local function attempt_waits(task)
  local rows = (task.question or task.waiting_steps) and handler_waits(task) or {}
  local is_blocked = task.index == "running" and (task.blocked_until or 0) > tx.now
  local awaited = is_blocked and tasks.find(task.blocked_on)
  if awaited and not tasks.FINISHED[awaited.state] then
    rows[#rows + 1] = { kind = "result", subject = awaited.id }
  end
  return rows
end

return function(task)
  if task.state ~= "pending" and task.state ~= "ready" then
    return attempt_waits(task)
  end
  local rows = own_waits(task)
  -- A task whose gate is due enters its lane in the next round, so report what blocks the lane.
  return (rows[1] or task.awaiting) and rows or with_next_tenant(lane_waits(task.lane), task)
end
