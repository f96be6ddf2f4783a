-- Task records. docs/architecture.md explains the fields.
local records = require("records")

-- stylua: ignore
local NUMERIC = {
  max_failures = true, max_deferrals = true, backoff_ms = true, max_backoff_ms = true,
  timeout_ms = true, stall_timeout_ms = true, max_followups = true, not_before = true,
  serial = true, enqueued_at = true, ready_at = true, due_at = true, finished_at = true,
  attempt = true, failures = true, deferrals = true, outages = true,
  claimed_at = true, claim_ticket = true, lease_ms = true, progress_at = true, last_update = true,
  outage_claim_ticket = true, outage_ticket = true, followups = true, heirs = true,
  link_from = true, notify_from = true, release_from = true,
}

-- Records leave these out, so they are part of the stored format: a change needs a migration.
local DEFAULTS = {
  max_failures = 3,
  max_deferrals = 50,
  backoff_ms = 10000,
  max_backoff_ms = 600000,
  timeout_ms = 3600000,
  lease_ms = 30000,
  attempt = 0,
  failures = 0,
  deferrals = 0,
  outages = 0,
  followups = 0,
  heirs = 0,
  spent = "0",
}

local tasks = records.family("task", NUMERIC, DEFAULTS)

tasks.NUMERIC, tasks.DEFAULTS = NUMERIC, DEFAULTS
tasks.FINISHED = { completed = true, failed = true, cancelled = true }

-- A task as users see it: one that is being erased is already gone.
function tasks.find(id)
  local task = tasks.load(id)
  return task and not task.erasing and task or nil
end

-- The task, if `token` is the claim of its open attempt. This is the fence.
function tasks.claimed_by(id, token)
  local task = tasks.load(id)
  return task and task.index == "running" and task.token == token and task or nil
end

function tasks.forget_outages(task)
  task.outages, task.blamed, task.outage_claim_ticket, task.outage_ticket = nil, nil, nil, nil
end

-- A token is "<worker> <round>".
function tasks.worker(task)
  return string.match(task.token, "^[^ ]+")
end

return tasks
