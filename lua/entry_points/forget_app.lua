-- Forget what an app with no live worker has declared.
--
-- Arguments: the app, who asks
-- Reply: "live", if it has a live worker; "more", to be called again; or else "ok"
local adopt = require("transitions.adopt")
local declarations = require("storage.declarations")
local entry_point = require("entry_point")
local events = require("storage.events")
local hashes = require("storage.hashes")
local remove_worker = require("transitions.remove_worker")
local settle = require("transitions.settle")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local function unpublish(own, others)
  local kept = {}
  for _, each in ipairs(others) do
    for name in pairs(declarations.handlers(each)) do
      kept[name] = true
    end
  end
  for _, each in ipairs(own) do
    for name in pairs(declarations.handlers(each)) do
      if not kept[name] then
        hashes.set("handlers", name, nil)
      end
    end
  end
end

return entry_point.write(function(args)
  local app, own, others, lapsed = args[1], {}, {}, {}
  if app == declarations.EARLIER and adopt.any_earlier_workers() then
    return "live"
  end
  for _, each in ipairs(declarations.list()) do
    table.insert(each.app == app and own or others, each)
  end
  for _, each in ipairs(own) do
    local members = "members:" .. each.id
    if sorted_sets.range(members, tx.now, 1)[1] then
      return "live"
    end
    lapsed = lapsed[1] and lapsed or sorted_sets.members_up_to(members, tx.now, tx.SLICE)
  end
  -- No reaper may be left to remove lapsed workers. One that is still alive will join again.
  for _, id in ipairs(lapsed) do
    remove_worker(id, "worker_lost")
  end
  if lapsed[1] then
    return "more"
  elseif own[1] then
    unpublish(own, others)
    settle.now(true, app)
    events.emit("app_forgotten", app, { by = args[2] })
  end
  return "ok"
end)
