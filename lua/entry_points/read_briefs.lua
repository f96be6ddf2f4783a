-- Read what a search needs of tasks, for as many of the ids as fit in a slice.
--
-- Arguments: "1" to read payloads too; ids
-- Reply: for each id read, a text and a payload. The text has a line for each of `FIELDS`, which is
--   empty if the task lacks that field. Both are empty if there is no such task.
local entry_point = require("entry_point")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

-- stylua: ignore
local FIELDS = {
  "state", "reason", "cause", "index", "suspended", "tenant", "enqueued_at", "finished_at", "lane",
  "sequence",
}

return entry_point.read(function(args)
  local reply, bytes, with_payloads = {}, 0, args[1] == "1"
  for at = 2, #args do
    local row = tasks.read_fields(args[at], FIELDS)
    local payload = row and with_payloads and strings.get("payload", args[at]) or ""
    reply[#reply + 1], reply[#reply + 2] = table.concat(row or {}, "\n"), payload
    bytes = bytes + #payload
    if bytes >= tx.SLICE_BYTES then
      break
    end
  end
  return reply
end)
