-- Read keys of any type, for as many as fit in a slice. A move calls this on a closed namespace.
--
-- Arguments: how far the first key has been read, or 0; keys, without the prefix
-- Reply: pages; done, how many keys are finished; position, how far the next one has been read
--
-- A row of `pages` has a key, its type and the page. With a key's last page, it also has the key's
-- PTTL, and for a stream any `key_pages.deleted_last_id`.
local entry_point = require("entry_point")
local key_pages = require("storage.key_pages")
local text = require("storage.text")
local tx = require("storage.transaction")

return entry_point.read(function(args)
  local pages = {}
  local done, position = key_pages.walk(args, function(key, kind, page, is_last)
    local row = { key, kind, page }
    if is_last then
      row[4], row[5] = tx.read("PTTL", key), kind == "stream" and key_pages.deleted_last_id(key)
    end
    pages[#pages + 1] = row
  end)
  return text.named({ pages = pages, done = done, position = position })
end, "older newer closed")
