-- Store follow-ups ahead of an attempt's ending. They become tasks only if it completes.
--
-- ARGV: id, token, number of follow-ups in all, number sent before these; then calls
-- Reply: "ok" | "refused": the claim is over, or the ending will find that they pass a cap
local accounts = require("accounts")
local calls = require("calls")
local ns = require("ns")
local tasks = require("tasks")

local id, token, total, sent = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

return ns.write(function()
  local task = tasks.claimed_by(id, token)
  if not task or task.revoked or accounts.lacks_room(task, total) then
    return "refused"
  end
  local key = ns.key("staged", id)
  if redis.call("LLEN", key) == sent * calls.WIDTH then
    redis.call("RPUSH", key, unpack(ARGV, 5))
  end
  return "ok"
end)
