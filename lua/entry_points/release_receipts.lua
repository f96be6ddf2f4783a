-- Let receipts expire soon, because their rows have been deleted from the outbox.
--
-- Arguments: the rows' keys, at most one slice
-- Reply: ok
local entry_point = require("entry_point")
local receipts = require("storage.receipts")

return entry_point.write(function(keys)
  for _, key in ipairs(keys) do
    receipts.release(key)
  end
  return "ok"
end)
