-- Room that a limit keeps for steps that have been woken, until each comes to take it.
--
-- `step_grants:<name>` has a line for each: "<when it lapses> <weight> <id of the try>". The key
-- expires with its last grant, so no room stays kept for a step that never comes.
local digits = require("storage.digits")
local flags = require("storage.flags")
local strings = require("storage.strings")
local tx = require("storage.transaction")

-- With this many steps on their way, no more are woken until one has come.
local MAX_GRANTS = 2 * tx.SLICE

local step_grants = {}

local load = tx.memo(function(name)
  local lines, grants = strings.get_expiring("step_grants", name) or "", {}
  for lapses_at, weight, id in string.gmatch(lines, "(%d+) (%d+) ([^\n]+)") do
    if lapses_at + 0 > tx.now then
      grants[#grants + 1] = { lapses_at = lapses_at + 0, weight = weight + 0, id = id }
    end
  end
  return grants
end)

local function save(name)
  local lines, last = {}, 0
  for i, grant in ipairs(load(name)) do
    lines[i] = digits[grant.lapses_at] .. " " .. digits[grant.weight] .. " " .. grant.id
    last = math.max(last, grant.lapses_at)
  end
  if lines[1] then
    strings.set_expiring("step_grants", name, table.concat(lines, "\n"), last - tx.now)
  else
    strings.delete("step_grants:" .. name)
  end
end

local function find(name, id)
  for at, grant in ipairs(load(name)) do
    if grant.id == id then
      return grant, at
    end
  end
end

function step_grants.add(name, id, weight, for_ms)
  table.insert(load(name), { lapses_at = tx.now + for_ms, weight = weight, id = id })
  save(name)
end

-- Make a grant last for `for_ms` from now, unless it has lapsed.
function step_grants.renew(name, id, for_ms)
  local grant = find(name, id)
  if grant then
    grant.lapses_at = math.max(grant.lapses_at, tx.now + for_ms)
    save(name)
  end
end

-- Returns whether the step still had its grant.
function step_grants.remove(name, id)
  local grant, at = find(name, id)
  if grant then
    table.remove(load(name), at)
    save(name)
  end
  return grant ~= nil
end

-- The weight that is kept. If there is any, this also returns the grant that lapses first.
function step_grants.kept(name)
  if not flags.has_rare(flags.STEP_LANES) then
    return 0
  end
  local grants, weight, first = load(name), 0, nil
  for _, grant in ipairs(grants) do
    weight = weight + grant.weight
    first = first and first.lapses_at <= grant.lapses_at and first or grant
  end
  return #grants < MAX_GRANTS and weight or math.huge, first
end

return step_grants
