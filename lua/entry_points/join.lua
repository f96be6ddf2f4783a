-- Register a worker, and publish what its app declares. The newest declaration of a name wins.
--
-- Arguments: worker; its group, build, lease_ms, slots and version as "name value" lines; queues;
--   handlers; retention as such lines; then each declaration: "handler" or "resource", name, text
-- Reply: "ok"
local entry_point = require("entry_point")
local events = require("storage.events")
local groups = require("storage.groups")
local hashes = require("storage.hashes")
local hints = require("storage.hints")
local idle = require("scheduling.idle")
local parking = require("scheduling.parking")
local resources = require("scheduling.resources")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tx = require("storage.transaction")
local workers = require("storage.workers")

local function declare(kind, name, value)
  if kind == "handler" then
    hashes.set("handlers", name, value)
  elseif resources.declare(name, value) then
    parking.schedule_recheck()
  end
end

local function register(id, fields)
  local worker = workers.load(id)
  if not worker then
    worker = workers.new(id)
    events.emit("worker_joined", id)
  elseif worker.group and worker.group ~= fields.group then
    idle.leave(worker.group, id)
    groups.leave(worker.group, id)
  end
  worker.group, worker.lease_ms = fields.group, fields.lease_ms + 0
  local before = text.fields(worker.about or "")
  worker.about = text.lines({
    build = fields.build,
    -- Drawing a ticket also has the format stored with a namespace's first data.
    build_ticket = before.build == fields.build and before.build_ticket or tx.ticket(),
    version = fields.version,
    format = tx.FORMAT,
    slots = fields.slots,
    joined_at = before.joined_at or tx.now,
  })
  return worker
end

return entry_point.write(function(args)
  local id, lines, queues, handlers, retention = unpack(args, 1, 5)
  local fields = text.fields(lines)
  local worker = register(id, fields)
  -- Reapers sleep until the first deadline that they know of, and a short lease may end earlier.
  if tx.now + worker.lease_ms < select(2, sorted_sets.first(workers.DEADLINES)) then
    hints.add("workers", "joined")
  end
  groups.declare(worker.group, queues, handlers, fields.build)
  workers.renew(worker)
  for at = 6, #args, 3 do
    declare(unpack(args, at, at + 2))
  end
  for name, value in pairs(text.fields(retention)) do
    hashes.set("meta", name, value)
  end
  return "ok"
end)
