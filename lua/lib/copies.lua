-- The calls of a large batch seldom differ in more than id and payload. Then only the first needs
-- `calls.create`, and the rest are copied from its task at half of the cost.
local calls = require("calls")
local counters = require("counters")
local lanes = require("lanes")
local ns = require("ns")
local text = require("text")

local TASK, PAYLOAD, WIDTH = ns.key("task", ""), ns.key("payload", ""), calls.WIDTH

local copies = {}

-- Are the calls all new, with one lane, the same options and no parents?
function copies.alike(list)
  local keys, seen = {}, {}
  for at = 1, #list, WIDTH do
    local id, lane, _, options, after = unpack(list, at, at + WIDTH - 1)
    if seen[id] or lane ~= list[2] or options ~= list[4] or after ~= "" then
      return false
    end
    seen[id], keys[#keys + 1] = true, TASK .. id
  end
  return redis.call("EXISTS", unpack(keys)) == 0
end

local function shared_fields(task)
  local fields = {}
  for name, value in pairs(task) do
    if name ~= "id" and name ~= "serial" then
      fields[#fields + 1] = name
      fields[#fields + 1] = type(value) == "number" and text.int(value) or value
    end
  end
  return fields
end

-- Create the tasks for all calls but the first, whose task is `original`. Returns false, with
-- nothing written, if that is more than a record, a payload and a place in a lane.
function copies.create(original, list)
  if original.state ~= "ready" or original.unique then
    return false
  end
  local lane, fields = lanes.parse(original.lane), shared_fields(original)
  local payloads, members, count = {}, {}, 0
  for at = 1 + WIDTH, #list, WIDTH do
    local id, serial = list[at], string.format("%d", ns.ticket())
    redis.call("HSET", TASK .. id, "serial", serial, unpack(fields))
    count = count + 1
    payloads[2 * count - 1], payloads[2 * count] = PAYLOAD .. id, list[at + 2]
    members[2 * count - 1], members[2 * count] = serial, id
  end
  redis.call("MSET", unpack(payloads))
  redis.call("ZADD", lane.key, unpack(members)) -- The original has put the lane on offer.
  counters.move(lane.queue, nil, "ready", count)
  counters.queue(lane.queue, "enqueued", count)
  return true
end

return copies
