-- How far a move to another Redis has come. rtq/_store/moves.py explains the whole.
--
-- Each change of a move names the stamp that it expects in `meta`, and leaves a new one. So a
-- change that is repeated is made once, and a move stops if another took over or a write was lost.
-- Nothing is committed to a closed copy, so a move writes with `redis.call`.
local indexes = require("storage.indexes")
local tx = require("storage.transaction")
local workers = require("storage.workers")

local moves = {}

function moves.stamp()
  return tx.read("HGET", "meta", "move") or ""
end

-- The live workers' ids, and the number of open attempts.
function moves.activity()
  return workers.live(), tx.read("ZCARD", indexes.keys.running)
end

-- `args` begins with the expected format and stamp, and the new ones. "" stands for none. `change`
-- runs first, and may refuse by returning a word.
--
-- Returns "ok", "changed" if the format or the stamp is not the expected one, or that word.
function moves.advance(args, change)
  local old_format, old_stamp, new_format, new_stamp = unpack(args, 1, 4)
  local format, stamp, meta = tx.format or "", moves.stamp(), tx.prefix .. "meta"
  if format == new_format and stamp == new_stamp then
    return "ok"
  elseif format ~= old_format or stamp ~= old_stamp then
    return "changed"
  end
  local refusal = change()
  if refusal then
    return refusal
  end
  redis.call("HSET", meta, "format", new_format, "move", new_stamp)
  if new_stamp == "" then
    redis.call("HDEL", meta, "move")
  end
  return "ok"
end

return moves
