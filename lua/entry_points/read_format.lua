-- Read the namespace's format. This works on any format, and during a migration.
--
-- Reply: format; migrating, while a migration is unfinished; workers, the ids of the live ones
local entry_point = require("entry_point")
local format = require("storage.format")
local text = require("storage.text")
local workers = require("storage.workers")

return entry_point.read(function()
  local number, position = format.stored()
  return text.named({ format = number, migrating = position, workers = workers.live() })
end, "older newer closed")
