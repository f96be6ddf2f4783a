-- Read a page of the schedules that were made at run time, in order of name.
--
-- Arguments: the name after which to begin, or ""; how many are wanted; text in lower case that the
--   name, the handler or the tenant must contain, or ""; the tenant, or ""
-- Reply: found, the id and the lines of each; last, the name to go on after, unless that is all
local entry_point = require("entry_point")
local schedules = require("storage.schedules")
local text = require("storage.text")

local MAX_SCANNED = 1000

return entry_point.read(function(args)
  local after, wanted, search, tenant = args[1], tonumber(args[2]), args[3], args[4]
  local count = search .. tenant == "" and math.min(wanted, MAX_SCANNED) or MAX_SCANNED
  local entries, found, last = schedules.entries_after(after, count), {}, nil
  for _, entry in ipairs(entries) do
    local id, its_tenant = schedules.parse_entry(entry)
    last = id
    if (tenant == "" or tenant == its_tenant) and string.find(entry:lower(), search, 1, true) then
      found[#found + 1], found[#found + 2] = id, text.lines(schedules.find(id))
      if #found == 2 * wanted then
        return text.named({ found = found, last = last })
      end
    end
  end
  return text.named({ found = found, last = #entries == count and last })
end)
