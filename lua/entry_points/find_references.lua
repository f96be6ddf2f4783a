-- Search keys of any type for references to blobs, for as many as fit in a slice.
--
-- This knows nothing of what each key is for, so it also covers keys that are added later.
--
-- Arguments: how far the first key has been searched, or 0; keys, without the prefix
-- Reply: names, of the blobs that were found; done, how many keys are finished; position, how far
--   the next one has been searched
local entry_point = require("entry_point")
local key_pages = require("storage.key_pages")
local text = require("storage.text")
local tx = require("storage.transaction")

-- See `Reference` in rtq/_codec/envelopes.py.
local MARK, PATH, MAX_PATH = "\193rtqb", "^%x+/%w+/(%x+) ", 120

-- Returns about how many bytes were searched.
local function search(reply, names)
  local bytes = 0
  if type(reply) == "table" then
    for _, part in ipairs(reply) do
      bytes = bytes + search(part, names)
    end
  elseif type(reply) == "string" then
    local _, last = string.find(reply, MARK, 1, true)
    while last do
      names[#names + 1] = string.match(string.sub(reply, last + 1, last + MAX_PATH), PATH)
      _, last = string.find(reply, MARK, last, true)
    end
    bytes = #reply + 200 -- Many short strings are work too.
  end
  return bytes
end

return entry_point.read(function(args)
  local names, bytes, done, position = {}, 0, 0, args[1]
  while args[done + 2] and bytes < tx.SLICE_BYTES do
    local _, page, next_position = key_pages.read(args[done + 2], position)
    position = next_position
    bytes = bytes + search(page, names) + 4000 -- So is each command.
    done = done + (position == "0" and 1 or 0)
  end
  return text.named({ names = names, done = done, position = position })
end)
