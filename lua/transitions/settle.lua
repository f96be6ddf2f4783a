-- Works out the options in force from the declarations, after workers have come or gone.
--
-- While an app has a worker, only its declarations that have workers count. While it has none, its
-- last declarations still count. `settled_at` in `meta` is when this last ran.
local adopt = require("transitions.adopt")
local declarations = require("storage.declarations")
local declare_schedule = require("transitions.declare_schedule")
local groups = require("storage.groups")
local hashes = require("storage.hashes")
local schedules = require("storage.schedules")
local settle_resources = require("transitions.settle_resources")
local settle_retention = require("transitions.settle_retention")
local tx = require("storage.transaction")

-- How often reapers look for what workers of an earlier release have done.
local INTERVAL_MS = 5000
local EARLIER = declarations.EARLIER

local settle = {}

-- Mark the declarations that have lost their last worker. Returns the apps that have workers, and
-- whether any declaration was marked.
local function note_idle()
  local live_apps, has_changed = {}, false
  for _, each in ipairs(declarations.list()) do
    if groups.has_workers(each.id) or each.id == EARLIER and adopt.any_earlier_workers() then
      live_apps[each.app] = true
    elseif not each.idle_since then
      each.idle_since, has_changed = tx.now, true
      declarations.save(each)
    end
  end
  return live_apps, has_changed
end

-- If several apps have a handler's name, the oldest app's handler is published, so that a second
-- app cannot move calls by name to another queue. If the oldest has no worker, a live app with the
-- same queue replaces it.
local function publish_handlers(list)
  local chosen = {}
  for _, each in ipairs(list) do
    for name, handler in pairs(declarations.handlers(each)) do
      local first = chosen[name]
      local is_heir = first and first.by.idle_since and not each.idle_since
      if not first or is_heir and first.queue == handler.queue then
        chosen[name] = { by = each, queue = handler.queue }
      end
    end
  end
  for name, handler in pairs(chosen) do
    local publication = declarations.part(handler.by, "handler " .. name)
    if hashes.get("handlers", name) ~= publication then
      hashes.set("handlers", name, publication)
    end
  end
end

-- Each of `apps` has lost a declaration. Retire their schedules that no other declaration has.
local function review_schedules(apps)
  for id, schedule in pairs(schedules.in_code()) do
    if apps[schedules.app_of(schedule) or EARLIER] then
      declare_schedule.review(id, schedule)
    end
  end
end

-- `has_changed`: the caller has changed a declaration. `retired_app`: an app to be forgotten.
function settle.now(has_changed, retired_app)
  has_changed = adopt.take_in() or has_changed
  local live_apps, has_new_idle = note_idle()
  local reduced_apps = {}
  has_changed = has_changed or has_new_idle
  for _, each in ipairs(declarations.list()) do
    local is_over = live_apps[each.app] or each.app == retired_app
    if each.id == EARLIER and each.idle_since and not is_over then
      is_over = adopt.has_expired(each) or has_changed and adopt.hand_over(each)
    end
    if each.idle_since and is_over then
      declarations.remove(each)
      reduced_apps[each.app] = true
    end
  end
  local list = declarations.list()
  if next(reduced_apps) then
    review_schedules(reduced_apps)
  end
  if has_changed or next(reduced_apps) then
    settle_resources.apply(list)
    publish_handlers(list)
  end
  settle_retention.apply(list) -- Each time, since the default size follows `maxmemory`.
  hashes.set("meta", "settled_at", tx.now)
end

-- Nothing is due before the first worker has joined, so that an empty namespace stays empty.
function settle.is_due()
  local settled_at = hashes.number("meta", "settled_at")
  return settled_at and math.abs(tx.now - settled_at) >= INTERVAL_MS
end

return settle
