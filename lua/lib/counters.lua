-- The fleet's counts and metrics, summed over a script call and written once.
local ns = require("ns")
local text = require("text")

local MAX_LABELS = 50
-- Upper bounds of the histograms' buckets. The exporter has the same list.
local BUCKETS_MS = { 10, 100, 1000, 5000, 30000, 120000, 600000, 1800000, 3600000, 14400000 }

local counters = {}
local by_queue, by_resource, states, histograms = {}, {}, {}, { wait = {}, run = {} }

local function sums_of(groups, group)
  groups[group] = {}
  return groups[group]
end

-- Tasks have moved between states. New ones have no `from`, and those that go have no `to`.
function counters.move(queue, from, to, amount)
  local sums = states[queue] or sums_of(states, queue)
  if from then
    sums[from] = (sums[from] or 0) - (amount or 1)
  end
  if to then
    sums[to] = (sums[to] or 0) + (amount or 1)
  end
end

function counters.queue(queue, metric, amount)
  local sums = by_queue[queue] or sums_of(by_queue, queue)
  sums[metric] = (sums[metric] or 0) + (amount or 1)
end

function counters.resource(resource, metric)
  local sums = by_resource[resource] or sums_of(by_resource, resource)
  sums[metric] = (sums[metric] or 0) + 1
end

function counters.observe(queue, histogram, ms)
  local sums = histograms[histogram][queue] or sums_of(histograms[histogram], queue)
  local bucket = 1
  while BUCKETS_MS[bucket] and ms > BUCKETS_MS[bucket] do
    bucket = bucket + 1
  end
  local bound = BUCKETS_MS[bucket] or "inf"
  sums[bound], sums.sum = (sums[bound] or 0) + 1, (sums.sum or 0) + (ms > 0 and ms or 0)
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
  for histogram, queues in pairs(histograms) do
    for queue, sums in pairs(queues) do
      for bound, amount in pairs(sums) do
        local suffix = type(bound) == "number" and text.int(bound) or bound
        counters.queue(queue, histogram .. " " .. suffix, amount)
      end
    end
  end
  flush_metrics("queue", by_queue)
  flush_metrics("resource", by_resource)
end)

return counters
