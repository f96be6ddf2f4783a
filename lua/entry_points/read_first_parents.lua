-- Read the first parents of several tasks.
--
-- Arguments: how many parents of each; ids
-- Reply: for each task, a line of its parents' ids
local entry_point = require("entry_point")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local last, lines = tostring(args[1] - 1), {}
  for at = 2, #args do
    lines[at - 1] = table.concat(tx.read("ZRANGE", "parents:" .. args[at], "0", last), " ")
  end
  return table.concat(lines, "\n")
end)
