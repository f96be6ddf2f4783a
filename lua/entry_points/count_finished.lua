-- Count the stored tasks that finished in each of the latest periods. The last period is not over.
--
-- Arguments: the length of a period in milliseconds, how many periods
-- Reply: from, when the first period began; completed and failed, a count for each period
local digits = require("storage.digits")
local entry_point = require("entry_point")
local indexes = require("storage.indexes")
local text = require("storage.text")
local tx = require("storage.transaction")

local function counts(state, from, period_ms, periods)
  local found = {}
  for i = 1, periods do
    local low, high = from + (i - 1) * period_ms, from + i * period_ms - 1
    found[i] = tx.read("ZCOUNT", indexes.keys[state], digits[low], digits[high])
  end
  return found
end

return entry_point.read(function(args)
  local period_ms, periods = tonumber(args[1]), tonumber(args[2])
  local from = (math.floor(tx.now / period_ms) - periods + 1) * period_ms
  return text.named({
    from = from,
    completed = counts("completed", from, period_ms, periods),
    failed = counts("failed", from, period_ms, periods),
  })
end)
