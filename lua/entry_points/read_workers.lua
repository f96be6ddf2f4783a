-- Read the live workers.
--
-- Reply: workers: for each, its id, group, version, build, slots, busy, joined_at and heartbeat_at;
--   groups: for each, its id, queues and handlers
local entry_point = require("entry_point")
local groups = require("storage.groups")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local workers = require("storage.workers")

local function describe(worker, deadline)
  local fields = { id = worker.id, group = worker.group, busy = (workers.activity(worker)) }
  fields.heartbeat_at = deadline - worker.lease_ms
  return text.named(text.fields(worker.about, fields))
end

return entry_point.read(function()
  local worker_rows, group_rows = {}, {}
  for _, id in ipairs(workers.live()) do
    local worker = workers.load(id)
    worker_rows[#worker_rows + 1] = worker
      and worker.about
      and describe(worker, sorted_sets.score(workers.DEADLINES, id))
  end
  for i, group in ipairs(groups.live()) do
    group_rows[i] = text.named({ id = group.id, queues = group.queues, handlers = group.handlers })
  end
  return text.named({ workers = worker_rows, groups = group_rows })
end)
