-- Calls become tasks. Enqueues, follow-ups, spawns and schedules all create their tasks here.
--
-- A call is five strings: id, lane, payload, options as lines of "name value", and the ids of its
-- parents. Calls with the same lane and options share a template, which is worked out once.
local budgets = require("transitions.budgets")
local cache = require("storage.cache")
local counters = require("storage.counters")
local digits = require("storage.digits")
local expiries = require("scheduling.expiries")
local finish = require("transitions.finish")
local link_parents = require("transitions.link_parents")
local names = require("storage.names")
local readiness = require("scheduling.readiness")
local records = require("storage.records")
local runs = require("storage.runs")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

-- How long a call that met a held unique key goes on standing for the holder: long enough for its
-- batch to end, or be sent again. A batch of follow-ups may have to wait for a worker.
local ALIAS_MS, FOLLOWUP_ALIAS_MS = 3600 * 1000, 7 * 24 * 3600 * 1000
local MAX_CACHED_BYTES = 500 -- Longer options have headers, which seldom repeat.
local WITH_PARENTS = "\nhas_parents 1\nawaiting 1\nholding 1"

local create = { CALL_WIDTH = 5 }

local function parse_options(lines)
  local options = text.fields(lines)
  local delay_ms, not_before = tonumber(options.delay_ms), tonumber(options.not_before)
  local run, run_budget = options.run, options.run_budget
  local expires_ms = tonumber(options.expires_ms)
  options.delay_ms, options.not_before, options.run, options.run_budget = nil, nil, nil, nil
  options.expires_ms = nil
  return {
    fields = records.encode(options),
    options = options,
    delay_ms = delay_ms,
    not_before = not_before,
    expires_ms = expires_ms,
    plan = run and { id = run, budget = run_budget },
  }
end

local known_options = cache(parse_options)

local function append(list, name, value)
  list[#list + 1], list[#list + 2] = name, value
end

local function new_template(lane_id, lines)
  local parsed = #lines > MAX_CACHED_BYTES and parse_options(lines) or known_options[lines]
  local options, not_before = parsed.options, parsed.not_before
  if parsed.delay_ms then
    not_before = math.max(not_before or 0, tx.now + parsed.delay_ms)
  end
  local index, score = readiness.index_for(options, not_before or 0)
  local fields = { "lane", lane_id, "enqueued_at", digits[tx.now], unpack(parsed.fields) }
  if not_before then
    append(fields, "not_before", digits[not_before])
  end
  local expires_at = options.expires_at
  if parsed.expires_ms then
    expires_at = digits[tx.now + parsed.expires_ms]
    append(fields, "expires_at", expires_at)
  end
  if index then
    append(fields, "state", "pending")
    append(fields, "index", index)
  end
  return {
    fields = fields,
    lane = names.lanes[lane_id],
    index = index,
    score = score,
    unique = options.unique,
    plan = parsed.plan,
    tenant = options.tenant,
    expires_at = expires_at,
    created = 0,
  }
end

-- `templates` lists them, and also has them by lane and then by options.
local function add_template(templates, lane_id, lines)
  local template, of_lane = new_template(lane_id, lines), templates[lane_id] or {}
  templates[lane_id], of_lane[lines], templates[#templates + 1] = of_lane, template, template
  return template
end

-- Give a call its unique key, or else return the id of the task that stands for it. A repeat of the
-- call gets the same answer, even if that task has finished since.
local function hold_unique(id, key, origin)
  local earlier = strings.get_expiring("alias", id)
  if earlier and tasks.find(earlier) then
    return earlier
  end
  local holder = tasks.unique_holder(key)
  if holder then
    local lifetime_ms = origin and FOLLOWUP_ALIAS_MS or ALIAS_MS
    strings.set_expiring("alias", id, holder, lifetime_ms)
  else
    tasks.hold_unique(id, key)
  end
  return holder
end

local function join_run(task, id, budget)
  local run = runs.add(id, task)
  run.budget = run.budget or budget
  if run.is_cancelled then
    finish.cancel(task)
  end
end

local function join_family(task, origin)
  task.origin = not task.spawner and origin.id or nil
  task.accounts, task.holding = budgets.inherited_owners(origin), "1"
  budgets.add_descendant(task)
  join_run(task, runs.begin(origin).id)
end

local function count_created(template)
  local sums = counters.of(template.lane.queue)
  counters.move(sums, nil, template.index and "pending" or "ready", template.created)
  counters.add(sums, "enqueued", template.created)
end

-- Create a task for each call whose id is free, linking parents until the work done reaches
-- `limit`. `origin` is the task that they follow up, or their spawner, if any.
-- Returns the id and the holder's id of each call that met a held unique key.
function create.tasks(calls, limit, origin)
  readiness.open_gates()
  local templates, holders, any_plan, any_tenant = {}, {}, false, tx.any_tenants
  local inherited = origin and origin.tenant and "tenant " .. origin.tenant .. "\n"
  for at = 1, #calls, create.CALL_WIDTH do
    local id, lane_id, payload, lines, after = unpack(calls, at, at + 4)
    if after ~= "" then
      lines = lines .. WITH_PARENTS
    end
    if inherited then -- Of two lines with one name, the later counts.
      lines = inherited .. lines
    end
    local of_lane = templates[lane_id]
    local template = of_lane and of_lane[lines]
    if not template then
      template = add_template(templates, lane_id, lines)
      any_plan, any_tenant = any_plan or template.plan, any_tenant or template.tenant
    end
    local is_new = not tasks.exists(id)
    local holder = is_new and template.unique and hold_unique(id, template.unique, origin)
    if holder then
      append(holders, id, holder)
    elseif is_new then
      local serial = string.format("%d", tx.ticket())
      tasks.write(id, { "serial", serial, unpack(template.fields) })
      strings.set("payload", id, payload)
      if any_tenant and not template.index then
        readiness.enter_lane(id, template.lane, serial, template.tenant)
      else
        readiness.enter(id, serial, template.lane, template.index, template.score or serial)
      end
      template.created = template.created + 1
      if template.expires_at then
        expiries.add(id, template.expires_at + 0)
      end
      if origin then
        join_family(tasks.load(id), origin)
      elseif any_plan and template.plan then
        join_run(tasks.load(id), template.plan.id, template.plan.budget)
      end
      if after ~= "" then
        link_parents.begin(tasks.load(id), after, limit, origin)
      end
    end
  end
  for i = 1, #templates do
    count_created(templates[i])
  end
  tx.work_done = tx.work_done + #calls / create.CALL_WIDTH
  return holders
end

return create
