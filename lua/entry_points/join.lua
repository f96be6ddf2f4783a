-- Register a worker, with what its app declares.
--
-- Arguments: worker; its group, app, is_named, build, lease_ms, slots and version as "name value"
--   lines; queues; handlers; then the name and the value of each part of its declaration (see
--   storage/declarations.lua). A worker that has joined before adds the lines `ticket`, from the
--   last reply, and `silent_ms`; and `rounds_lost`, if a round has said so.
-- Reply:
--   ticket      the namespace's last ticket; missing if the worker is refused
--   data_lost   if Redis has lost writes that this worker made
--   clash       the name of a handler that another app also has. With it come the shared `queue`,
--               and that `app`, its `module`, and whether it `is_live`
local attempt_builds = require("storage.attempt_builds")
local build_verdicts = require("scheduling.build_verdicts")
local data_loss = require("transitions.data_loss")
local declarations = require("storage.declarations")
local entry_point = require("entry_point")
local events = require("storage.events")
local groups = require("storage.groups")
local hints = require("storage.hints")
local idle = require("scheduling.idle")
local settle = require("transitions.settle")
local sorted_sets = require("storage.sorted_sets")
local text = require("storage.text")
local tx = require("storage.transaction")
local workers = require("storage.workers")

local FIRST_PART = 5

-- A queue on which one app would run the other's calls of a handler, or nil. A worker takes a
-- handler's tasks from every queue that it serves, not only from the handler's own.
local function shared_queue(ours, our_queues, theirs, their_queues)
  return (ours.queue == theirs.queue or their_queues[ours.queue]) and ours.queue
    or text.has_word(our_queues, theirs.queue) and theirs.queue
end

local function clash_with(other, their_queues, queues, handlers)
  for name, theirs in pairs(declarations.handlers(other)) do
    local ours = handlers[name]
    local queue = ours
      and ours.module ~= theirs.module
      and shared_queue(ours, queues, theirs, their_queues)
    if queue then
      return { clash = name, queue = queue, app = other.app, module = theirs.module }
    end
  end
end

-- Returns a clash or an empty table, and whether the worker is refused. A clash is tolerated if the
-- other app has no live worker and neither has `name=`, since it may be this app before a rename.
local function find_clash(fields, queues, handlers)
  local live, tolerated = {}, nil
  for _, group in ipairs(groups.live()) do
    live[group.id] = group.queue_positions
  end
  for _, other in ipairs(declarations.list()) do
    local their_queues = live[other.id]
    local clash = other.app ~= fields.app
      and clash_with(other, their_queues or {}, queues, handlers)
    if clash and (their_queues or other.is_named or fields.is_named) then
      clash.is_live = their_queues ~= nil
      return clash, true
    end
    tolerated = tolerated or clash
  end
  return tolerated or {}, false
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
  if before.build ~= fields.build then
    attempt_builds.keep(id)
  end
  worker.about = text.lines({
    app = fields.app,
    build = fields.build,
    -- Drawing a ticket also makes the commit store the format, if the namespace is new.
    build_ticket = before.build == fields.build and before.build_ticket or tx.ticket(),
    version = fields.version,
    format = tx.FORMAT,
    slots = fields.slots,
    joined_at = before.joined_at or tx.now,
  })
  return worker
end

local function declare(fields, parts, has_moved)
  local declaration, has_changed = declarations.find(fields.group), false
  if not declaration or declaration.idle_since then
    declaration, has_changed = declarations.begin(fields), true
  end
  for name, value in pairs(parts) do
    has_changed = declarations.set_part(declaration, name, value) or has_changed
  end
  if has_changed or has_moved or settle.is_due() then
    settle.now(has_changed)
  end
end

return entry_point.write(function(args)
  local id, lines, queues, handlers = unpack(args, 1, FIRST_PART - 1)
  local fields, parts = text.fields(lines), {}
  for at = FIRST_PART, #args, 2 do
    parts[args[at]] = args[at + 1]
  end
  local reply, is_refused = find_clash(fields, queues, declarations.parse_handlers(parts.handlers))
  if is_refused then
    return text.named(reply)
  end
  local is_lost = fields.rounds_lost ~= nil
    or fields.ticket ~= nil
      and not workers.load(id)
      and data_loss.has_lost_worker(id, fields.ticket + 0, fields.silent_ms + 0)
  if is_lost then
    data_loss.announce(id)
  end
  local has_moved = (workers.load(id) or {}).group ~= fields.group
  local worker = register(id, fields)
  -- Reapers sleep until the first deadline that they know of, and a short lease may end earlier.
  if tx.now + worker.lease_ms < select(2, sorted_sets.first(workers.DEADLINES)) then
    hints.add("workers", "joined")
  end
  if not groups.has_workers(worker.group) then
    build_verdicts.welcome(fields, handlers)
  end
  groups.declare(worker.group, queues, handlers, fields.app, fields.build)
  workers.renew(worker)
  declare(fields, parts, has_moved)
  reply.ticket, reply.data_lost = tx.last_ticket, is_lost
  return text.named(reply)
end)
