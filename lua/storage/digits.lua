-- `digits[n]` is the whole number `n` as text. Lua's own `..` would round it to 14 digits. The
-- results are cached, because formatting is slow and a batch repeats the same few numbers.
local cache = require("storage.cache")

return cache(function(number)
  return string.format("%d", number)
end)
