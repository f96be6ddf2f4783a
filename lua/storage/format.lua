-- The field `format` of `meta` is a number. During a migration it is "<number> <phase> <cursor>".
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

local format = {}

-- The stored format's number. During a migration, also its phase and cursor.
function format.stored()
  local number, position = string.match(tx.format or tx.FORMAT, "^(%d+) ?(.*)$")
  return number + 0, position ~= "" and position or nil
end

function format.store(position)
  hashes.set("meta", "format", position and tx.FORMAT .. " " .. position or tx.FORMAT)
end

-- The stored format's number, if it is newer than this release's.
function format.newer()
  local number = tx.format ~= tx.FORMAT and format.stored()
  return number and number > tx.FORMAT + 0 and number
end

function format.needs_migration()
  return tx.format and tx.format ~= tx.FORMAT and not format.newer()
end

return format
