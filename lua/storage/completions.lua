-- Keeps up the metric "<label> attempts completed", which release 1.1's exporter and console read.
--
-- A completion costs one command, so it counts only in "<label> attempts <handler> completed".
-- Housekeeping adds those counts to the old metric, and subtracts as much from the handler
-- `COPIED`. So the sum of all these fields, which is what this release reports, does not change.
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

local COPIED = "(copied)"
-- Every worker does housekeeping, and one copy serves them all.
local EVERY_MS = 1000

local completions = {}

local function add(metrics, field, amount)
  hashes.set("metrics", field, (metrics[field] or 0) + amount)
end

function completions.copy()
  if math.abs(tx.now - (hashes.number("meta", "completions_copied_at") or 0)) < EVERY_MS then
    return
  end
  hashes.set("meta", "completions_copied_at", tx.now)
  local metrics, uncopied = hashes.all("metrics"), {}
  for field, count in pairs(metrics) do
    local label = string.match(field, "^([^ ]+) attempts [^ ]+ completed$")
    if label then
      uncopied[label] = (uncopied[label] or 0) + count
    end
  end
  for label, count in pairs(uncopied) do
    if count > 0 then
      add(metrics, label .. " attempts completed", count)
      add(metrics, label .. " attempts " .. COPIED .. " completed", -count)
    end
  end
end

return completions
