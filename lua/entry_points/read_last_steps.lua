-- Read a task's steps from the newest back, as many as fit in a slice.
--
-- Arguments: id; the number of the newest step to read, or "+inf"; count
-- Reply: rows, newest first; earlier, how many steps come before those; total
local entry_point = require("entry_point")
local steps = require("storage.steps")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local id, newest, count = unpack(args)
  local order, rows, bytes = "step_order:" .. id, {}, 0
  for _, key in ipairs(tx.read("ZREVRANGEBYSCORE", order, newest, "-inf", "LIMIT", 0, count)) do
    rows[#rows + 1] = steps.row({ id = id }, key) or ""
    bytes = bytes + #rows[#rows]
    if bytes >= tx.SLICE_BYTES then
      break
    end
  end
  return text.named({
    rows = rows,
    earlier = tx.read("ZCOUNT", order, "-inf", newest) - #rows,
    total = tx.read("ZCARD", order),
  })
end)
