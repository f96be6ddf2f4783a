-- Do a slice of the migration to this release's format (see transitions/migrate.lua).
--
-- Workers that seem to have lapsed may only have lost Redis for a moment, as after its restart. So
-- the caller waits for them once.
--
-- Arguments: "1" if the caller has waited
-- Reply, one of:
--   phase, done, total   the slice's progress; `total` may be missing. The last also has `finished`
--   finished             there is nothing to migrate
--   live_workers         the ids of workers that must stop first
--   lapsed_workers       the caller must wait, and then call again
--   newer_format         the stored format's number
local entry_point = require("entry_point")
local format = require("storage.format")
local migrate = require("transitions.migrate")
local text = require("storage.text")
local tx = require("storage.transaction")
local workers = require("storage.workers")

local function obstacle(has_waited)
  local live = workers.live()
  if live[1] then
    return { live_workers = live }
  elseif not has_waited and tx.read("ZCARD", workers.DEADLINES) > 0 then
    return { lapsed_workers = true }
  end
end

return entry_point.write(function(args)
  if format.newer() then
    return text.named({ newer_format = format.newer() })
  elseif not format.kind() then
    return text.named({ finished = true })
  end
  local _, has_begun = format.stored()
  local refusal = not has_begun and obstacle(args[1] == "1")
  if refusal then
    return text.named(refusal)
  end
  local phase, done, total, finished = migrate.advance()
  return text.named({ phase = phase, done = done, total = total, finished = finished })
end, "older newer")
