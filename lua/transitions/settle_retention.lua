-- Write the retention that is in force to the `keep_*` fields of `meta`.
--
-- `settled_retention` is a copy of those fields. If they differ, an earlier release wrote them.
local declarations = require("storage.declarations")
local hashes = require("storage.hashes")
local safest = require("scheduling.safest")
local sizes = require("storage.sizes")
local text = require("storage.text")
local tx = require("storage.transaction")

local DAY_MS = 24 * 3600 * 1000
local FIELDS =
  { "keep_completed_ms", "keep_failed_ms", "keep_count", "keep_bytes", "keep_sequences_ms" }

local DEFAULTS = { keep_completed_ms = DAY_MS, keep_failed_ms = 30 * DAY_MS, keep_count = 100000 }
DEFAULTS.keep_sequences_ms = 1e15 -- For ever.

local settle_retention = { DEFAULTS = DEFAULTS }

-- `DEFAULTS`, and the default size, which depends on the server.
function settle_retention.defaults()
  local defaults = { keep_bytes = sizes.default_cap() }
  for name, value in pairs(DEFAULTS) do
    defaults[name] = value
  end
  return defaults
end

local function as_lines(values)
  local lines = {}
  for _, name in ipairs(FIELDS) do
    lines[#lines + 1] = values[name] and text.lines({ [name] = values[name] }) or nil
  end
  return table.concat(lines, "\n")
end

-- The `keep_*` fields as they are stored, as lines.
settle_retention.stored = tx.memo(function(key)
  local values = {}
  for i, value in ipairs(tx.read("HMGET", key, unpack(FIELDS))) do
    values[FIELDS[i]] = value
  end
  return as_lines(values)
end)

-- The stored lines, if an earlier release wrote them.
function settle_retention.written_by_others()
  local lines = settle_retention.stored("meta")
  return lines ~= "" and lines ~= hashes.get("meta", "settled_retention") and lines or nil
end

function settle_retention.apply(list)
  local stated = {}
  for i, declaration in ipairs(list) do
    stated[i] = text.numbers(declarations.part(declaration, "retention"))
  end
  local values = safest.retention(stated, settle_retention.defaults())
  local lines = as_lines(values)
  if lines ~= settle_retention.stored("meta") or settle_retention.written_by_others() then
    for _, name in ipairs(FIELDS) do
      hashes.set("meta", name, values[name])
    end
    hashes.set("meta", "settled_retention", lines ~= "" and lines or nil)
  end
end

return settle_retention
