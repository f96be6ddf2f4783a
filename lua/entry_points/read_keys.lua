-- Read keys of any type, for as many as fit in a slice. A move calls this on a closed namespace.
--
-- Arguments: how far the first key has been read, or 0; keys, without the prefix
-- Reply: pages, each a key, its type, the page, and the key's PTTL if this is its last page or else
--   -1; done, how many keys are finished; position, how far the next one has been read
local entry_point = require("entry_point")
local key_pages = require("storage.key_pages")
local text = require("storage.text")
local tx = require("storage.transaction")

-- About how many bytes a page has. Many short strings are work too, and so is each command.
local function size_of(page)
  local bytes = 4000
  for _, part in ipairs(page) do
    bytes = bytes + 200 + #part
  end
  return bytes
end

return entry_point.read(function(args)
  local pages, bytes, done, position = {}, 0, 0, args[1]
  while args[done + 2] and bytes < tx.SLICE_BYTES do
    local key = args[done + 2]
    local kind, page, next_position = key_pages.read(key, position)
    local is_last = next_position == "0"
    pages[#pages + 1] = { key, kind, page, is_last and tx.read("PTTL", key) or -1 }
    bytes, done, position = bytes + size_of(page), done + (is_last and 1 or 0), next_position
  end
  return text.named({ pages = pages, done = done, position = position })
end, "any")
