-- Read a page of each task's parents, in the order of `after`, or of the children that still depend
-- on it.
--
-- Arguments: "parents" or "children"; how many to skip; how many to read; the tasks' ids
-- Reply: for each task, how many of those relatives it has, and the page's ids with spaces between
local entry_point = require("entry_point")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local kind, skip, count = unpack(args, 1, 3)
  local rows, last = {}, tostring(skip + count - 1)
  for at = 4, #args do
    local key = kind .. ":" .. args[at]
    local page = tx.read("ZRANGE", key, skip, last)
    local total = #page < tonumber(count) and skip + #page or tx.read("ZCARD", key)
    rows[#rows + 1] = { total, table.concat(page, " ") }
  end
  return rows
end, "newer")
