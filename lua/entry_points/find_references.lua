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

-- See `Reference` in rtq/_codec/envelopes.py.
local MARK, PATH, MAX_PATH = "\193rtqb", "^%x+/%w+/(%x+) ", 120

local function search(reply, names)
  if type(reply) == "table" then
    for _, part in ipairs(reply) do
      search(part, names)
    end
  else
    local _, last = string.find(reply, MARK, 1, true)
    while last do
      names[#names + 1] = string.match(string.sub(reply, last + 1, last + MAX_PATH), PATH)
      _, last = string.find(reply, MARK, last, true)
    end
  end
end

return entry_point.read(function(args)
  local names = {}
  local done, position = key_pages.walk(args, function(_, _, page)
    search(page, names)
  end)
  return text.named({ names = names, done = done, position = position })
end)
