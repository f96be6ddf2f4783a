-- Read keys of any type a page at a time, without knowing what they are for.
local tx = require("storage.transaction")

local PAGE = 32
-- What a slice counts for each string and for each page, besides their own bytes.
local STRING_BYTES, PAGE_BYTES = 200, 4000
local SCANS = { hash = "HSCAN", set = "SSCAN", zset = "ZSCAN" }

local key_pages = {}

-- Returns the key's type, a page as Redis gives it, and the position of the next page. A position
-- is "0" for the first page, and after the last.
local function read_page(key, position)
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

-- About how much work a reply is, in bytes. Many short strings are work too.
local function size_of(reply)
  if type(reply) ~= "table" then
    return #reply + STRING_BYTES
  end
  local bytes = 0
  for _, part in ipairs(reply) do
    bytes = bytes + size_of(part)
  end
  return bytes
end

-- Call `visit(key, type, page, is_last_page)` for as many pages as fit in a slice. `args` has the
-- position in the first key, and then the keys. Returns how many keys are finished, and the
-- position in the next one.
function key_pages.walk(args, visit)
  local bytes, done, position = 0, 0, args[1]
  while args[done + 2] and bytes < tx.SLICE_BYTES do
    local key = args[done + 2]
    local kind, page, next_position = read_page(key, position)
    visit(key, kind, page, next_position == "0")
    bytes, position = bytes + size_of(page) + PAGE_BYTES, next_position
    done = done + (position == "0" and 1 or 0)
  end
  return done, position
end

-- The last id that a stream has given out, if that entry has been deleted. A copy of the stream
-- must give out only later ids, or a reader that had passed the entry would miss the next ones.
function key_pages.deleted_last_id(key)
  local info = redis.pcall("XINFO", "STREAM", tx.prefix .. key)
  local newest = tx.read("XREVRANGE", key, "+", "-", "COUNT", 1)[1]
  for at = 1, #info, 2 do
    if info[at] == "last-generated-id" and info[at + 1] ~= (newest and newest[1] or "0-0") then
      return info[at + 1]
    end
  end
end

return key_pages
