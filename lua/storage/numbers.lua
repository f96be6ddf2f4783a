-- `numbers[text]` is the number in `text`. Parsing is slow, so use this for values that recur.
local cache = require("storage.cache")

return cache(function(text)
  return text + 0
end)
