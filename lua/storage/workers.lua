-- Worker records, and the sorted set of workers by when each must next be heard from.
--
-- A record has the worker's `group` and `lease_ms`; `about`, which is lines of "name value" for
-- people; and `last_round`, which is "<number> <busy slots> <last queue> <1 if idle> <claims>".
local digits = require("storage.digits")
local groups = require("storage.groups")
local numbers = require("storage.numbers")
local records = require("storage.records")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tx = require("storage.transaction")

local LAST_ROUND, NO_ROUND = "^(%d+) (%d+) (%d+) (%d) (.*)$", "0 0 0 0 "

local workers = records.of_kind("worker", { last_round = NO_ROUND }, { "lease_ms" }, {})

workers.DEADLINES = "workers"

function workers.live()
  return tx.read("ZRANGEBYSCORE", workers.DEADLINES, digits[tx.now], "+inf")
end

function workers.renew(worker)
  sorted_sets.add(workers.DEADLINES, worker.id, tx.now + worker.lease_ms)
  groups.renew(worker.group, worker.id, tx.now + worker.lease_ms)
end

-- The fields of a worker that a round needs. Nil if the worker is unknown, and must join again.
function workers.for_round(id)
  local stored = tx.read("HMGET", "worker:" .. id, "group", "lease_ms", "last_round")
  local group = stored[1] and groups.by_id[stored[1]]
  if not group then
    return nil
  end
  local round, _, last_queue, idle, claims = string.match(stored[3] or NO_ROUND, LAST_ROUND)
  return {
    id = id,
    group = group,
    lease_ms = numbers[stored[2]],
    round = round + 0,
    last_queue = numbers[last_queue],
    is_idle = idle == "1",
    claims = claims,
  }
end

function workers.record_round(id, round, busy, last_queue, is_idle, claims)
  local head = round .. " " .. digits[busy] .. " " .. digits[last_queue]
  workers.write(id, { "last_round", head .. (is_idle and " 1 " or " 0 ") .. claims })
end

-- How many slots were busy at a loaded worker's last round, and whether it was idle.
function workers.activity(worker)
  local _, busy, _, idle = string.match(worker.last_round, LAST_ROUND)
  return busy + 0, idle == "1"
end

-- The build that made a claim. Nil if the worker has since left, or changed its build.
function workers.build_of(claim)
  local worker = workers.load(claim.worker)
  local about = text.fields(worker and worker.about or "")
  return about.build_ticket and about.build_ticket + 0 < claim.ticket and about.build or nil
end

function workers.remove(id)
  local worker = workers.load(id)
  if worker and worker.group then -- A worker of format 1 has no group.
    groups.leave(worker.group, id)
  end
  workers.delete(id)
  sorted_sets.remove(workers.DEADLINES, id)
end

return workers
