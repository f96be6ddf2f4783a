-- The alarm: one worker wakes, on behalf of the fleet, when the next gate, timer or backlog is due.
-- Its round then wakes the workers that have something to claim. If that worker, the keeper, is
-- late, the next round of any other worker does the work and becomes the keeper.
--
-- The field `alarm` of `meta` is "<time> <keeper, if any>". Nothing is due before that time, so
-- until then no call has to check.
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local hints = require("storage.hints")
local tx = require("storage.transaction")
local workers = require("storage.workers")

local LATE_MS = 100
local WORKERS_TRIED = 8

local alarm = {}

local function read()
  if not tx.alarm then
    return math.huge, ""
  end
  local at, keeper = string.match(tx.alarm, "^(%d+) (.*)$")
  return at + 0, keeper
end

local function set(at, keeper)
  local value = at < math.huge and digits[math.max(at, tx.now)] .. " " .. keeper
  if value ~= tx.alarm then
    tx.alarm = value
    hashes.set("meta", "alarm", value)
  end
end

-- Is there no keeper that can be relied on to come by `at`?
local function is_unattended(at)
  local set_for, keeper = read()
  return at < set_for or keeper == "" or set_for + LATE_MS < tx.now
end

local function wake_someone()
  for _, id in ipairs(tx.read("ZREVRANGE", workers.DEADLINES, 0, WORKERS_TRIED - 1)) do
    if workers.exists(id) and hints.publish("worker:" .. id, "work") then
      return id
    end
  end
  return ""
end

-- `request.at` is the earliest time that this call has passed to `ring_by`.
local get_request, read_request = tx.table(function(request)
  if request.at and request.at < math.huge and is_unattended(request.at) then
    set(math.min(request.at, (read())), wake_someone())
  end
end)

-- Have some worker do a round at `at`, or earlier.
function alarm.ring_by(at)
  local request = get_request()
  request.at = math.min(request.at or at, at)
end

-- The time before which nothing is due.
function alarm.time()
  return math.min(read_request().at or math.huge, (read()))
end

-- A worker's round has found that the next thing is due at `at`. Returns whether that worker is now
-- the keeper, and so must come back then.
function alarm.offer_to(worker_id, at)
  if read_request().at then
    get_request().at = nil
  end
  if at == math.huge and not tx.alarm then
    return false
  end
  local _, keeper = read()
  if keeper == worker_id or is_unattended(math.max(at, tx.now)) then
    set(at, worker_id)
    return true
  end
  return false
end

function alarm.hand_over(worker_id)
  local at, keeper = read()
  if keeper == worker_id then
    set(at, "")
    alarm.ring_by(at)
  end
end

return alarm
