-- Write a slice of a namespace that is arriving from another Redis.
--
-- Arguments: as for `moves.advance`; then for each write its command, its key, the number of its
--   arguments, and those
-- Reply: "ok" | "changed"
local entry_point = require("entry_point")
local moves = require("storage.moves")
local tx = require("storage.transaction")

return entry_point.grow(function(args)
  return moves.advance(args, function()
    local at = 5
    while args[at] do
      local last = at + 2 + args[at + 2]
      redis.call(args[at], tx.prefix .. args[at + 1], unpack(args, at + 3, last))
      at = last + 1
    end
  end)
end, "older newer closed")
