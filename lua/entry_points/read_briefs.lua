-- Read what a search needs of tasks, for as many of the ids as fit in a slice.
--
-- Arguments: "1" to read payloads too; ids
-- Reply: for each id read, a line and a payload. The line has `FIELDS` up to the lane. Spaces part
--   them, and what the task lacks is empty. Both are empty if there is no such task.
local entry_point = require("entry_point")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

-- stylua: ignore
local FIELDS = {
  "state", "reason", "cause", "index", "suspended", "tenant", "enqueued_at", "finished_at", "lane",
  "erasing",
}
local LANE, ERASING = 9, 10

-- Loading whole records would take several times as long.
local function line_of(id)
  local row = tx.read("HMGET", "task:" .. id, unpack(FIELDS))
  if not row[LANE] or row[ERASING] then
    return nil
  end
  for i = 1, LANE do
    row[i] = row[i] or tasks.DEFAULTS[FIELDS[i]] or ""
  end
  return table.concat(row, " ", 1, LANE)
end

return entry_point.read(function(args)
  local reply, bytes, with_payloads = {}, 0, args[1] == "1"
  for at = 2, #args do
    local line = line_of(args[at])
    local payload = line and with_payloads and strings.get("payload", args[at]) or ""
    reply[#reply + 1], reply[#reply + 2], bytes = line or "", payload, bytes + #payload
    if bytes >= tx.SLICE_BYTES then
      break
    end
  end
  return reply
end)
