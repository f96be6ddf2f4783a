-- Read what a command has printed.
--
-- ARGV: id, attempt, how many of its bytes the reader has seen
-- Reply: {state, latest attempt, 1 while that is open, size of the whole output, the unseen bytes
--   that are still stored} | {"not_found"}
local ns = require("ns")
local tasks = require("tasks")

local id, attempt, seen = ARGV[1], ARGV[2], tonumber(ARGV[3])

return ns.read(function()
  local task = tasks.find(id)
  if not task then
    return { "not_found" }
  end
  local key = ns.key("output", id)
  local size = tonumber(redis.call("HGET", key, attempt .. " size")) or 0
  local unseen = size > seen and string.sub(redis.call("HGET", key, attempt), seen - size) or ""
  return { task.state, task.attempt, task.index == "running" and 1 or 0, size, unseen }
end)
