-- Read a key of any type a page at a time, without knowing what it is for.
local tx = require("storage.transaction")

local PAGE = 32
local SCANS = { hash = "HSCAN", set = "SSCAN", zset = "ZSCAN" }

local key_pages = {}

-- Returns the key's type, a page as Redis gives it, and the position of the next page. A position
-- is "0" for the first page, and after the last.
function key_pages.read(key, position)
  local kind = tx.read("TYPE", key).ok
  if kind == "string" then
    return kind, { tx.read("GET", key) }, "0"
  elseif SCANS[kind] then
    local page = tx.read(SCANS[kind], key, position, "COUNT", PAGE)
    return kind, page[2], page[1]
  elseif kind == "list" then
    -- From the end, since lists lose their first items, and that would shift later ones past us.
    local page = tx.read("LRANGE", key, -position - PAGE, -position - 1)
    return kind, page, #page < PAGE and "0" or string.format("%d", position + PAGE)
  elseif kind == "stream" then
    local page =
      tx.read("XRANGE", key, position == "0" and "-" or "(" .. position, "+", "COUNT", PAGE)
    return kind, page, #page < PAGE and "0" or page[#page][1]
  end
  return kind, {}, "0"
end

return key_pages
