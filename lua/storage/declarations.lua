-- A declaration is what the app of one group of workers declares: resources, retention, handlers
-- and schedules. It has the group's id, and may outlive the group.
--
-- The hash `declarations` has these lines for each:
--   app, build, is_named   `is_named` is set if the app has `name=`
--   since, ticket          when the declaration got its first worker
--   app_ticket             when its app did
--   idle_since             set while it has no worker
-- The hash `declared:<id>` has its parts:
--   retention       lines of the `keep_*` values that it states
--   resources       for each, a line "<name> <option> <value> <option> <value>..."
--   handlers        for each, a line "<name> <queue> <module>"
--   schedules       their names, as words
--   handler <name>  what is published about that handler
--   schedule <name>, call <name>    that schedule's lines, and the call that it enqueues
local hashes = require("storage.hashes")
local text = require("storage.text")
local tx = require("storage.transaction")

-- `EARLIER` is the id and the app of the declaration that stands for all releases before 2.0.
local declarations = { EARLIER = "rtq.earlier" }

local NUMBERS = { "since", "ticket", "app_ticket", "idle_since" }

local load_all = tx.memo(function(key)
  local all = hashes.all(key)
  for id, lines in pairs(all) do
    all[id] = text.fields(lines, { id = id })
    for _, name in ipairs(NUMBERS) do
      all[id][name] = tonumber(all[id][name])
    end
  end
  return all
end)

function declarations.find(id)
  return load_all("declarations")[id]
end

-- All declarations: the oldest app's first, and within an app the newest first.
function declarations.list()
  local list = {}
  for _, declaration in pairs(load_all("declarations")) do
    list[#list + 1] = declaration
  end
  table.sort(list, function(a, b)
    return a.app_ticket < b.app_ticket or a.app_ticket == b.app_ticket and a.ticket > b.ticket
  end)
  return list
end

function declarations.save(declaration)
  load_all("declarations")[declaration.id] = declaration
  hashes.set("declarations", declaration.id, text.lines(declaration))
end

-- Store and return the declaration of a worker that is the first of its group.
function declarations.begin(worker)
  local ticket, app = tx.ticket(), worker.app
  local declaration = {
    id = worker.group,
    app = app,
    is_named = worker.is_named,
    build = worker.build,
    since = tx.now,
    ticket = ticket,
    app_ticket = ticket,
  }
  for _, other in ipairs(declarations.list()) do
    declaration.app_ticket = other.app == app and other.app_ticket or declaration.app_ticket
  end
  declarations.save(declaration)
  return declaration
end

function declarations.remove(declaration)
  load_all("declarations")[declaration.id] = nil
  hashes.set("declarations", declaration.id, nil)
  hashes.delete("declared:" .. declaration.id)
end

function declarations.part(declaration, name)
  return hashes.get("declared:" .. declaration.id, name) or ""
end

-- Returns whether the part has changed.
function declarations.set_part(declaration, name, value)
  local is_new = declarations.part(declaration, name) ~= value
  if is_new then
    hashes.set("declared:" .. declaration.id, name, value)
  end
  return is_new
end

-- The options of each resource, by its name or pattern.
function declarations.resources(declaration)
  local found = {}
  for name, words in pairs(text.fields(declarations.part(declaration, "resources"))) do
    found[name] = {}
    for option, value in string.gmatch(words, "([^ ]+) ([^ ]+)") do
      found[name][option] = tonumber(value)
    end
  end
  return found
end

-- The `queue` and the `module` of each handler, by its name, from the part `handlers`.
function declarations.parse_handlers(part)
  local found = {}
  for name, queue, module in string.gmatch(part, "([^ \n]+) ([^ \n]*) ([^\n]*)") do
    found[name] = { queue = queue, module = module }
  end
  return found
end

function declarations.handlers(declaration)
  return declarations.parse_handlers(declarations.part(declaration, "handlers"))
end

return declarations
