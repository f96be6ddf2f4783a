-- About how many bytes the completed and cancelled tasks hold, as `kept_bytes` in `meta`.
--
-- They are measured some time after they finish, and only if retention has a size. So finishing
-- costs nothing more.
local hashes = require("storage.hashes")
local indexes = require("storage.indexes")
local outputs = require("storage.outputs")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local BYTES_PER_TASK, BYTES_PER_ITEM = 600, 150
-- A cancelled task enters its index only once its attempt has stopped.
local DELAY_MS = 60 * 1000

local DEFAULT_CAP_BYTES = 1024 * 1024 * 1024

local sizes = {}

function sizes.total()
  return tonumber(hashes.get("meta", "kept_bytes")) or 0
end

function sizes.failed()
  return tonumber(hashes.get("meta", "failed_bytes")) or 0
end

-- The size that retention allows. Housekeeping copies the server's `maxmemory` to `meta`.
function sizes.cap()
  local maxmemory = tonumber(hashes.get("meta", "maxmemory"))
  return tonumber(hashes.get("meta", "keep_bytes"))
    or maxmemory and math.floor(maxmemory / 2)
    or DEFAULT_CAP_BYTES
end

local function size_of(task)
  local bytes = BYTES_PER_TASK + task.step_bytes + task.stream_bytes + task.unread_bytes
  for _, part in ipairs({ "payload", "result", "checkpoint", "effects" }) do
    bytes = bytes + tx.read("STRLEN", part .. ":" .. task.id)
  end
  bytes = bytes + outputs.bytes(task)
  return bytes + BYTES_PER_ITEM * (task.step_count + task.unread + math.min(task.attempt, 200))
end

-- Measure the next tasks of an index. Returns whether more are due.
function sizes.measure(index)
  local field = "measured_" .. index
  local score, entry = string.match(hashes.get("meta", field) or "", "^(%d+) (.*)$")
  local page = indexes.page(index, false, tx.SLICE, score, entry)
  for i = 1, #page, 2 do
    if page[i + 1] + DELAY_MS > tx.now then
      return false
    end
    local task = tasks.load((indexes.parse(page[i])))
    if task and task.index == index and not task.size then
      task.size = size_of(task)
      hashes.set("meta", "kept_bytes", sizes.total() + task.size)
    end
    hashes.set("meta", field, string.format("%d ", page[i + 1]) .. page[i])
  end
  return #page == 2 * tx.SLICE
end

-- The task no longer counts.
function sizes.forget(task)
  if task.size then
    hashes.set("meta", "kept_bytes", math.max(sizes.total() - task.size, 0))
    task.size = nil
  end
end

return sizes
