-- Task counts and metrics. Changes are summed during a call, and written once at the commit.
local cache = require("storage.cache")
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local text = require("storage.text")
local tx = require("storage.transaction")

local MAX_LABELS = 50
-- Upper bounds of the histograms' buckets. The exporter has the same list.
local BUCKETS_MS = { 10, 100, 1000, 5000, 30000, 120000, 600000, 1800000, 3600000, 14400000 }

local counters = { OTHER = "(other)" }

-- The metric label for a queue or a resource. The first `MAX_LABELS` names get their own, and the
-- rest share `OTHER`, so the number of series is bounded. A new label is written at once.
function counters.label(kind, name)
  local key = tx.prefix .. "labels:" .. kind
  if redis.call("SISMEMBER", key, name) == 0 then
    if redis.call("SCARD", key) >= MAX_LABELS then
      return counters.OTHER
    end
    redis.call("SADD", key, name)
  end
  return name
end

local parsed_labels = cache(function(line)
  local list = text.words(line)
  return { has = text.positions(list), is_full = #list >= MAX_LABELS }
end)

-- Nearly every call needs a queue's label. So `meta`, which every call reads, has a copy of them.
local function queue_label(queue)
  local labels = parsed_labels[tx.queue_labels]
  if labels.has[queue] or labels.is_full then
    return labels.has[queue] and queue or counters.OTHER
  end
  local label = counters.label("queue", queue)
  tx.queue_labels = table.concat(tx.read("SMEMBERS", "labels:queue"), " ")
  hashes.set("meta", "labels", tx.queue_labels)
  return label
end

-- A metric has been counted for the first time. If it is a handler's, give a label to the handler
-- in that queue. The exporter adds together the counts of the handlers that get none.
-- Returns whether any labels are left.
local function label_handler(queue, metric)
  local handler = string.match(metric, "^[^ ]+ ([^ ]+) [^ ]+$")
  return not handler or counters.label("handler", queue .. " " .. handler) ~= counters.OTHER
end

local function write_metrics(full_key, label, metrics)
  local has_labels = true
  for metric, amount in next, metrics do
    -- A metric that overflows must not fail the call.
    local total = redis.pcall("HINCRBY", full_key, label .. " " .. metric, digits[amount])
    if total == amount and has_labels then
      has_labels = label_handler(label, metric)
    end
  end
end

local get_by_queue = tx.table(function(by_queue, prefix)
  for queue, sums in next, by_queue do
    for state, change in next, sums.states do
      if change ~= 0 then
        hashes.send_count(prefix .. "counts", queue .. " " .. state, change)
      end
    end
    write_metrics(prefix .. "metrics", queue_label(queue), sums.metrics)
  end
end)

local get_openings = tx.table(function(openings, prefix)
  for label, count in next, openings do
    write_metrics(prefix .. "metrics", label, { openings = count })
  end
end)

-- This call's changes to a queue's counts and metrics. The functions below take it as `sums`.
function counters.of(queue)
  local by_queue = get_by_queue()
  if not by_queue[queue] then
    by_queue[queue] = { states = {}, metrics = {} }
  end
  return by_queue[queue]
end

-- Count tasks that change state. `from` is nil for new tasks, and `to` is nil for erased ones.
function counters.move(sums, from, to, count)
  local states = sums.states
  if from then
    states[from] = (states[from] or 0) - count
  end
  if to then
    states[to] = (states[to] or 0) + count
  end
end

local stored_count = tx.memo(function(field)
  return hashes.number("counts", field) or 0
end)

function counters.count(queue, state)
  return stored_count(queue .. " " .. state) + (counters.of(queue).states[state] or 0)
end

function counters.add(sums, metric, amount)
  local metrics = sums.metrics
  metrics[metric] = (metrics[metric] or 0) + amount
end

-- Count one in a queue's total, "<name> <detail>", and in "<name>_of <handler> <detail>".
--
-- Completions are counted in another way; see completions.lua.
function counters.add_for_handler(lane, name, detail)
  local sums = counters.of(lane.queue)
  counters.add(sums, name .. " " .. detail, 1)
  counters.add(sums, name .. "_of " .. lane.handler .. " " .. detail, 1)
end

-- Returns a function that adds a time, in milliseconds, to the histogram of this name.
function counters.histogram(name)
  local buckets, sum = {}, name .. " sum"
  for i = 1, #BUCKETS_MS + 1 do
    buckets[i] = name .. " " .. (BUCKETS_MS[i] or "inf")
  end
  return function(sums, ms)
    local i = 1
    while BUCKETS_MS[i] and ms > BUCKETS_MS[i] do
      i = i + 1
    end
    local metrics, bucket = sums.metrics, buckets[i]
    metrics[bucket] = (metrics[bucket] or 0) + 1
    metrics[sum] = ms > 0 and (metrics[sum] or 0) + ms or metrics[sum]
  end
end

function counters.breaker_opened(label)
  local openings = get_openings()
  openings[label] = (openings[label] or 0) + 1
end

return counters
