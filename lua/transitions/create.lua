-- Calls become tasks. Enqueues, follow-ups, spawns and schedules all create their tasks here.
--
-- A call is five strings: id, lane, payload, options as lines of "name value", and the ids of its
-- parents. Calls with the same lane and options share a template, which is worked out once.
local aliases = require("storage.aliases")
local budgets = require("transitions.budgets")
local charge = require("transitions.charge")
local counters = require("storage.counters")
local debounce = require("transitions.debounce")
local dropped = require("storage.dropped")
local enter_sequence = require("transitions.enter_sequence")
local expiries = require("scheduling.expiries")
local finish = require("transitions.finish")
local key_seeds = require("storage.key_seeds")
local link_parents = require("transitions.link_parents")
local names = require("storage.names")
local readiness = require("scheduling.readiness")
local records = require("storage.records")
local rest = require("storage.rest")
local runs = require("storage.runs")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

local WITH_PARENTS = "\nhas_parents 1\nawaiting 1\nholding 1"
-- A debounced task that waits for another has `awaits_rest` from the start, since it may be
-- cancelled as it joins its run. It must then hand its key back (see debounce.lua).
local WHEN_PARENT_ENDS = WITH_PARENTS .. "\non_parent_failure run" .. rest.AWAITING_LINES

local create = { CALL_WIDTH = 5 }

-- What all tasks with this lane and these options have in common, including the record's `fields`.
local function new_template(lane_id, lines)
  local record = text.fields(lines, { lane = lane_id, enqueued_at = tx.now })
  local plan = record.run and { id = record.run, budget = record.run_budget }
  if record.delay_ms or record.debounce_ms then
    local wait_ms = math.max(record.delay_ms or 0, record.debounce_ms or 0)
    record.not_before = math.max(record.not_before or 0, tx.now + wait_ms)
  end
  if record.expires_ms then
    record.expires_at = tx.now + record.expires_ms
  end
  record.delay_ms, record.expires_ms, record.run, record.run_budget = nil, nil, nil, nil
  local index, score = readiness.index_for(record, tonumber(record.not_before) or 0)
  record.state, record.index = index and "pending", index
  if record.sequence then -- Where it waits depends on its sequence, so each is placed by itself.
    record.state, record.index = "pending", nil
  end
  return {
    record = record,
    fields = records.encode(record),
    lane = names.lanes[lane_id],
    score = score,
    plan = plan,
    created = 0,
  }
end

-- `templates` has the templates by lane, and then by options.
local function template_for(templates, lane_id, lines)
  local template = templates[lane_id] and templates[lane_id][lines]
  if not template then
    template, templates[lane_id] = new_template(lane_id, lines), templates[lane_id] or {}
    templates[lane_id][lines] = template
  end
  return template
end

-- Give a call its unique key. If the key is taken, return the id of its holder instead. A repeat of
-- the call gets the same answer, even if the holder has finished since.
local function take_unique(id, key, origin)
  local earlier = aliases.get(id)
  if earlier and (tasks.find(earlier) or not origin and dropped.has(earlier)) then
    return earlier
  end
  local holder = tasks.unique_holder(key)
  if holder then
    aliases.set(id, holder, origin)
  else
    tasks.take_unique(id, key)
  end
  return holder
end

-- Like `take_unique`, but it may also return a task to wait for (see debounce.lua). A repeat
-- changes nothing even if its holder has gone, since its arguments may be older than those that
-- wait now. Spawns and follow-ups are never repeated.
local function take_debounced(id, payload, record, origin)
  local earlier = not origin and aliases.get(id)
  if earlier then
    return earlier
  end
  local holder, ahead = debounce.meet(id, payload, record)
  if holder then
    aliases.set(id, holder, origin)
  else
    tasks.take_unique(id, record.unique)
  end
  return holder, ahead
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
  task.charged_to = charge.inherited_resources(origin)
  budgets.add_descendant(task)
  join_run(task, runs.begin(origin).id)
end

local function create_task(id, payload, template, origin)
  local serial, record = string.format("%d", tx.ticket()), template.record
  tasks.write(id, { "serial", serial, unpack(template.fields) })
  strings.set("payload", id, payload)
  if record.index then
    readiness.enter_index(
      { id = id, serial = serial, lane = record.lane },
      record.index,
      template.score
    )
  elseif not record.sequence then
    readiness.enter_lane(id, template.lane, serial, record.tenant)
  end
  template.created = template.created + 1
  if record.expires_at then
    expiries.add(id, tonumber(record.expires_at))
  end
  if origin then
    join_family(tasks.load(id), origin)
  elseif template.plan then
    join_run(tasks.load(id), template.plan.id, template.plan.budget)
  end
end

local function count_created(templates)
  for _, of_lane in next, templates do
    for _, template in next, of_lane do
      local sums = counters.of(template.lane.queue)
      counters.move(sums, nil, template.record.state or "ready", template.created)
      counters.add(sums, "enqueued", template.created)
    end
  end
end

-- Create a task for each call whose id is free, and link parents until the work done reaches
-- `limit`. `origin` is the task that they follow up, or their spawner, if any. Returns the id and
-- the holder's id of each call whose unique key was taken, and the key of a sequence that has
-- rejected a call.
function create.tasks(calls, limit, origin)
  readiness.open_gates()
  local templates, holders, busy = {}, {}, nil
  local is_dropped = dropped.among(calls, create.CALL_WIDTH)
  for at = 1, #calls, create.CALL_WIDTH do
    local id, lane_id, payload, lines, after = unpack(calls, at, at + 4)
    if after ~= "" then
      lines = lines .. WITH_PARENTS
    end
    if origin then
      lines = key_seeds.fill_in(lines, origin)
      if origin.tenant then -- The call's own line comes later, and so overrides this.
        lines = "tenant " .. origin.tenant .. "\n" .. lines
      end
    end
    local template = template_for(templates, lane_id, lines)
    local is_new, unique = not (is_dropped[id] or tasks.load(id)), template.record.unique
    local holder, ahead
    if is_new and unique and template.record.debounce_ms and after == "" then
      holder, ahead = take_debounced(id, payload, template.record, origin)
      if ahead then
        after, template = ahead, template_for(templates, lane_id, lines .. WHEN_PARENT_ENDS)
      end
    elseif is_new and unique then
      holder = take_unique(id, unique, origin)
    end
    if holder then
      holders[#holders + 1], holders[#holders + 2] = id, holder
    elseif is_new then
      create_task(id, payload, template, origin)
      if template.record.sequence and enter_sequence.add(tasks.load(id)) then
        busy = busy or template.record.sequence
      end
      if after ~= "" then
        link_parents.begin(tasks.load(id), after, limit, origin)
      end
    end
  end
  count_created(templates)
  tx.work_done = tx.work_done + #calls / create.CALL_WIDTH
  return holders, busy
end

return create
