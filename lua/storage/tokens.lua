-- A claim's token is "<worker> <round> <ticket> <time>". So the field `token` also says who made a
-- task's latest claim, and when.
local cache = require("storage.cache")
local digits = require("storage.digits")
local tx = require("storage.transaction")

local tokens = {}

-- The token has the next ticket to be drawn, so everything before the claim has a lower one.
function tokens.new(worker_id, round)
  return worker_id .. " " .. round .. " " .. digits[tx.last_ticket + 1] .. " " .. digits[tx.now]
end

local parsed = cache(function(token)
  local worker, ticket, at = string.match(token, "^([^ ]+) %d+ (%d+) (%d+)$")
  return worker and { worker = worker, ticket = ticket + 0, at = at + 0 } or false
end)

-- The `worker`, `ticket` and time (`at`) of a task's latest claim.
function tokens.claim_of(task)
  return parsed[task.token]
    -- A token of format 1 has only the first two words. The record has fields for the others.
    or {
      worker = string.match(task.token, "^[^ ]+"),
      ticket = task.claim_ticket + 0,
      at = task.claimed_at + 0,
    }
end

return tokens
