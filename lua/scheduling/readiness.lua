-- Puts each task where it waits: in an index for other tasks, a person or a time, or else its lane.
--
-- A lane is in order of when its tasks became ready. So before a call draws a ticket for a lane, it
-- opens the gates that are due, because those tasks were ready first.
local alarm = require("scheduling.alarm")
local digits = require("storage.digits")
local events = require("storage.events")
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local lanes = require("scheduling.lanes")
local lost = require("scheduling.lost")
local names = require("storage.names")
local parking = require("scheduling.parking")
local routes = require("scheduling.routes")
local sequence_line = require("scheduling.sequence_line")
local sorted_sets = require("storage.sorted_sets")
local states = require("storage.states")
local tasks = require("storage.tasks")
local tenants = require("scheduling.tenants")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

local GATED = indexes.keys.gated

local readiness = {}

-- When both the task's start date and its backoff have passed.
local function due_at(task)
  return math.max(task.not_before or 0, task.due_at or 0)
end

-- The index in which a task that is due at `at` must wait, and its score there. Nil if it is ready.
function readiness.index_for(task, at)
  if task.awaiting then
    return "blocked", tx.now
  elseif task.approval then
    return "unapproved", tx.now
  elseif at > tx.now then
    return "gated", at
  end
end

-- Put a task in the index that `index_for` chose. `task` needs only its `id`, `serial` and `lane`.
function readiness.enter_index(task, index, score)
  indexes.enter(task, index, score)
  if index == "unapproved" then
    events.about_task("approval_needed", task)
  elseif index == "gated" then
    alarm.ring_by(score)
  end
end

-- Put a task in its lane. If a tenant's task starts a new lane, it ranks just behind the queue's
-- oldest task. Otherwise it would wait for all of another tenant's backlog in another lane.
function readiness.enter_lane(id, lane, ticket, tenant)
  if tenant and not lanes.place_of(lane) then
    ticket = math.min(ticket + 0, select(2, sorted_sets.first("oldest:" .. lane.queue)) + 1)
  end
  if tenant or tx.any_tenants then
    tenants.add(lane, id, ticket, tenant)
  end
  if not lanes.push(lane, id, ticket) then
    parking.place_new(lane)
  end
end

local function make_ready(task, ticket, since)
  states.set(task, "ready")
  task.ready_at = since
  readiness.enter_lane(task.id, names.lanes[task.lane], ticket, task.tenant)
end

-- When the next gate is due, or infinity.
function readiness.next_gate()
  return (select(2, sorted_sets.first(GATED)))
end

-- More gates may be due than one slice can open, so tickets are set aside for all of them at once.
-- Returns the next of those tickets, and the time by which their gates were due.
local function gate_tickets()
  local ticket, due_by = string.match(hashes.get("meta", "gate_tickets") or "", "^(%d+) (%d+)$")
  if ticket and readiness.next_gate() <= tonumber(due_by) then
    return tonumber(ticket), tonumber(due_by)
  end
  ticket = tx.last_ticket + 1
  tx.last_ticket = tx.last_ticket + tx.read("ZCOUNT", GATED, "-inf", digits[tx.now])
  return ticket, tx.now
end

-- Make up to a slice of the due tasks ready. This does nothing the second time in a call.
function readiness.open_gates()
  local opened = tx.gates_opened
  tx.gates_opened = true
  if opened or alarm.time() > tx.now or readiness.next_gate() > tx.now then
    return
  end
  local ticket, due_by = gate_tickets()
  local changed = {}
  for _, entry in ipairs(sorted_sets.members_up_to(GATED, due_by, tx.SLICE)) do
    local task = lost.task_at("gated", entry)
    if task then
      indexes.leave(task)
      if task.sequence and sequence_line.holds_back(task, true) then
        indexes.enter(task, "blocked", tx.now)
      else
        make_ready(task, ticket, due_at(task))
        changed[task.lane] = true
      end
    end
    ticket = ticket + 1
  end
  for id in pairs(changed) do -- A ticket that was set aside may be the lane's lowest.
    lanes.rerank(names.lanes[id])
    routes.rerank(names.lanes[id].route)
  end
  local more = readiness.next_gate() <= due_by
  hashes.set("meta", "gate_tickets", more and digits[ticket] .. " " .. digits[due_by] or nil)
end

-- A ticket that ranks after every task that is ready by now.
function readiness.ticket()
  readiness.open_gates()
  return tx.ticket()
end

-- Put a task that is in no index or lane where it belongs.
function readiness.place(task)
  if tasks.FINISHED[task.state] then
    return indexes.enter(task, task.state, task.finished_at)
  end
  local index, score = readiness.index_for(task, due_at(task))
  if task.subtasks_from or task.forget_from then -- Its retry is still being carried out.
    index, score = "blocked", tx.now
  elseif task.suspended and not index then
    index, score = "suspended", tx.now
  end
  if task.sequence then
    readiness.open_gates() -- The tasks that were due earlier join their sequences first.
    if sequence_line.holds_back(task, not index) then
      index, score = "blocked", tx.now
    end
  end
  if index then
    states.set(task, "pending")
    readiness.enter_index(task, index, score)
  else
    make_ready(task, readiness.ticket(), tx.now)
  end
end

function readiness.remove(task)
  if task.index then
    indexes.leave(task)
  elseif task.state == "ready" then
    local lane = names.lanes[task.lane]
    local place = lanes.place_of(lane)
    tenants.remove(lane, task.id, task.tenant)
    lanes.remove(lane, task.id)
    lanes.rerank(lane)
    -- The lane's limits may have kept room for this task, which other lanes can now have.
    for _, need in ipairs(place and lanes.kind_of(place) == "limit" and lane.needs or {}) do
      timers.bring_forward("limit " .. need, tx.now)
    end
  end
end

-- Give a ready task an earlier ticket.
function readiness.move_up(task, ticket)
  local lane = names.lanes[task.lane]
  readiness.remove(task)
  readiness.enter_lane(task.id, lane, ticket, task.tenant)
  lanes.rerank(lane)
  routes.rerank(lane.route)
end

-- Move a task whose conditions have changed. A task with an open attempt stays until that ends, so
-- that attempts never overlap.
function readiness.update(task)
  if task.index ~= "running" then
    readiness.remove(task)
    readiness.place(task)
  end
end

return readiness
