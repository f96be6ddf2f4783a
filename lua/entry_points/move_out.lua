-- Close the copy of a namespace that a move leaves, or open it again. This runs at maxmemory, which
-- may be the very reason for the move.
--
-- Arguments: as for `moves.advance`
-- Reply: "ok" | "changed" | "busy", if an open namespace has a live worker or an open attempt
local entry_point = require("entry_point")
local moves = require("storage.moves")
local tx = require("storage.transaction")

return entry_point.write(function(args)
  return moves.advance(args, function()
    local workers, running = moves.activity()
    return tx.format == tx.FORMAT and (workers[1] or running > 0) and "busy"
  end)
end, "older newer closed")
