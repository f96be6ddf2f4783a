-- An amount has been spent. It is added to every budget that applies, to usage and to the metrics.
--
-- A spend is charged to the resources that its step needs, to those of its task, and to those of
-- the task's ancestors, which the record lists in `charged_to`.
local amounts = require("storage.amounts")
local budgets = require("transitions.budgets")
local counters = require("storage.counters")
local names = require("storage.names")
local resource_budgets = require("scheduling.resource_budgets")
local resources = require("scheduling.resources")
local text = require("storage.text")
local usage = require("storage.usage")

-- How many resources with no budget a task inherits. A chain of follow-ups may meet any number.
local MAX_UNBUDGETED = 16

local charge = {}

local function add_new(list, seen, more)
  for _, name in ipairs(more) do
    list[#list + 1], seen[name] = not seen[name] and name or nil, true
  end
end

-- The resources to which a task's spend is charged, oldest first. `needs` lists the step's own.
function charge.resources(task, needs)
  local found, seen = {}, {}
  add_new(found, seen, text.words(task.charged_to))
  add_new(found, seen, names.lanes[task.lane].needs)
  add_new(found, seen, needs or {})
  return found
end

-- The `charged_to` of a task's subtasks and follow-ups.
function charge.inherited_resources(task)
  local kept = {}
  for i, name in ipairs(charge.resources(task)) do
    kept[#kept + 1] = (i <= MAX_UNBUDGETED or resource_budgets.exists(name)) and name or nil
  end
  return kept[1] and table.concat(kept, " ")
end

-- A name such as "repo:org/api" may be used by one task alone. So on a crowded day it is listed
-- under its pattern, or else the rows would grow with the number of tasks.
local function lasting_name(name)
  if resource_budgets.exists(name) or resources.is_declared(name) then
    return name
  end
  return resources.pattern_of(name) or counters.OTHER
end

-- The row of usage for a spend, and a table whose keys are the names in that row.
local function row_for(tenant, handler, charged, name_of)
  local listed, seen = {}, {}
  for _, name in ipairs(charged) do
    add_new(listed, seen, { name_of and name_of(name) or name })
  end
  table.sort(listed)
  return usage.row(tenant, handler, listed), seen
end

-- Charge what does not need the task's record. `charged` is from `charge.resources`.
function charge.accounts(lane, tenant, charged, amount)
  if amounts.is_zero(amount) then
    return
  end
  local millionths = math.min(math.floor(amounts.to_millionths(amount) + 0.5), 2 ^ 53)
  counters.add(counters.of(lane.queue), "spent_millionths", millionths)
  local row, is_listed = row_for(tenant, lane.handler, charged)
  if not usage.has_room_for(row) then
    row, is_listed = row_for(tenant, lane.handler, charged, lasting_name)
  end
  usage.add(row, amount)
  for _, name in ipairs(charged) do
    if is_listed[name] then
      resource_budgets.spend(name, amount)
    end
  end
end

-- Returns the id of a task, or a run, whose budget is now passed.
function charge.task(task, charged, amount)
  charge.accounts(names.lanes[task.lane], task.tenant, charged, amount)
  return budgets.spend(task, amount)
end

return charge
