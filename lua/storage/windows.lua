-- Totals over a sliding period, to the nearest sixtieth of it. An unused window's key expires.
--
-- `<kind>:<name>` is "<debt>", and then "<when it stops counting> <amount>" for each sixtieth.
local strings = require("storage.strings")
local text = require("storage.text")
local tx = require("storage.transaction")

local BUCKETS = 60

local windows = {}

local load = tx.memo(function(key)
  local kind, name = string.match(key, "^(%a+):(.*)$")
  local words = text.words(strings.get_expiring(kind, name))
  local window = { kind = kind, name = name, debt = tonumber(words[1]) or 0, total = 0 }
  for i = 2, #words, 2 do
    if words[i] + 0 > tx.now then
      window[#window + 1] = { ends_at = words[i] + 0, amount = words[i + 1] + 0 }
      window.total = window.total + words[i + 1]
    end
  end
  return window
end)

-- A window lists its buckets, oldest first. It also has their `total`, and a `debt` for rates.lua.
function windows.load(kind, name)
  return load(kind .. ":" .. name)
end

function windows.save(window, lifetime_ms)
  local words = { string.format("%.0f", window.debt) }
  for _, bucket in ipairs(window) do
    words[#words + 1] = string.format("%d %.16g", bucket.ends_at, bucket.amount)
  end
  local last = window[#window]
  lifetime_ms = math.max(lifetime_ms or 1, last and last.ends_at - tx.now or 1)
  strings.set_expiring(window.kind, window.name, table.concat(words, " "), lifetime_ms)
end

local function ends_at(at, period_ms)
  local width = math.ceil(period_ms / BUCKETS)
  return at - at % width + width + period_ms
end

function windows.add(window, amount, period_ms)
  local last = window[#window]
  if not last or last.ends_at < ends_at(tx.now, period_ms) then
    last = { ends_at = ends_at(tx.now, period_ms), amount = 0 }
    window[#window + 1] = last
  end
  last.amount, window.total = last.amount + amount, window.total + amount
end

-- Subtract up to `amount` from what was added from the time `since` on, if that still counts.
function windows.take_back(window, amount, since, period_ms)
  local from = ends_at(since, period_ms)
  for _, bucket in ipairs(from > tx.now and window or {}) do
    local part = bucket.ends_at >= from and math.min(amount, bucket.amount) or 0
    bucket.amount, window.total, amount = bucket.amount - part, window.total - part, amount - part
  end
end

-- When the total will fall to `most` or less. Nil if it is that low already.
function windows.falls_at(window, most)
  local total, at = window.total, nil
  for _, bucket in ipairs(window) do
    if total > most then
      total, at = total - bucket.amount, bucket.ends_at
    end
  end
  return at
end

return windows
