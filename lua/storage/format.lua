-- The field `format` of `meta` is a number. During a migration it is "<number> <phase> <cursor>".
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

-- The formats that `rtq move` gives to a closed copy, as in rtq/_connections/migration.py.
local CLOSED = { ["1001"] = true, ["1002"] = true, ["1003"] = true }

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

-- "older", "newer" or "closed". Nil for this release's format, and for an empty namespace.
function format.kind()
  if tx.format and tx.format ~= tx.FORMAT then
    return CLOSED[tx.format] and "closed" or format.newer() and "newer" or "older"
  end
end

return format
