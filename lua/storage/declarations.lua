-- A declaration is what the workers of one group state: resources, retention, handlers and
-- schedules. It has the group's id, and may outlive the group.
--
-- `declarations` has lines for each: its `app` and `build`; `is_named`, if the app has `name=`;
-- `since` and `ticket`, from when it got its first worker; `app_ticket`, from when its app did; and
-- `idle_since`, while it has no worker.
-- `declared:<id>` has its parts:
--   retention       lines of the `keep_*` values that it states
--   resources       for each, a line "<name> <option> <value> <option> <value>..."
--   handlers        for each, a line "<name> <queue> <module>"
--   schedules       their names, as words
--   handler <name>, schedule <name>, call <name>    a publication; a schedule's lines and call
local hashes = require("storage.hashes")
local text = require("storage.text")
local tx = require("storage.transaction")

-- The id, and the app, of what releases before 2.0 have stated (see transitions/adopt.lua).
local declarations = { EARLIER = "rtq.earlier" }

local NUMBERS = { "since", "ticket", "app_ticket", "idle_since" }

local load_all = tx.memo(function(key)
  local stored, all = tx.read("HGETALL", key), {}
  for i = 1, #stored, 2 do
    local declaration = text.fields(stored[i + 1], { id = stored[i] })
    for _, name in ipairs(NUMBERS) do
      declaration[name] = tonumber(declaration[name])
    end
    all[stored[i]] = declaration
  end
  return all
end)

function declarations.find(id)
  return load_all("declarations")[id]
end

-- All of them: the oldest app's first, and within an app the newest first.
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

-- A declaration has got its first worker.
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

-- Returns whether that changed anything.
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
