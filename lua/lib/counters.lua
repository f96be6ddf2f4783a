-- The fleet's counts and metrics, summed over a script call and written once.
local ns = require("ns")
local text = require("text")

local MAX_LABELS = 50
-- Upper bounds of the histograms' buckets. The exporter has the same list.
local BUCKETS_MS = { 10, 100, 1000, 5000, 30000, 120000, 600000, 1800000, 3600000, 14400000 }

local counters = {}
local by_queue, by_resource, states = {}, {}, {}

local function add(groups, group, field, amount)
  local fields = groups[group]
  if not fields then
    fields = {}
    groups[group] = fields
  end
  fields[field] = (fields[field] or 0) + amount
end

function counters.state(queue, state, change)
  add(states, queue, state, change)
end

function counters.queue(queue, metric, amount)
  add(by_queue, queue, metric, amount or 1)
end

function counters.resource(resource, metric)
  add(by_resource, resource, metric, 1)
end

function counters.observe(queue, histogram, ms)
  local bucket = 1
  while BUCKETS_MS[bucket] and ms > BUCKETS_MS[bucket] do
    bucket = bucket + 1
  end
  local bound = BUCKETS_MS[bucket] and text.int(BUCKETS_MS[bucket]) or "inf"
  add(by_queue, queue, histogram .. " " .. bound, 1)
  add(by_queue, queue, histogram .. " sum", ms > 0 and ms or 0)
end

-- The first names seen keep a label of their own, so series stay bounded and never change owner.
local function label(kind, name)
  local key = ns.key("labels", kind)
  if redis.call("SISMEMBER", key, name) == 0 then
    if redis.call("SCARD", key) >= MAX_LABELS then
      return "(other)"
    end
    redis.call("SADD", key, name)
  end
  return name
end

local function flush_metrics(kind, groups)
  for name, metrics in pairs(groups) do
    local owner = label(kind, name)
    for metric, amount in pairs(metrics) do
      -- A metric that overflows must not fail the script.
      redis.pcall("HINCRBY", ns.key("metrics"), owner .. " " .. metric, text.int(amount))
    end
  end
end

ns.on_commit(function()
  for queue, changes in pairs(states) do
    for state, change in pairs(changes) do
      local field = queue .. " " .. state
      if change ~= 0 and redis.call("HINCRBY", ns.key("counts"), field, text.int(change)) <= 0 then
        redis.call("HDEL", ns.key("counts"), field)
      end
    end
  end
  flush_metrics("queue", by_queue)
  flush_metrics("resource", by_resource)
end)

return counters
