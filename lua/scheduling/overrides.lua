-- Limits that were set at run time. They replace declared ones, and no deploy changes them.
--
-- The hashes `overrides` and `override_patterns` have lines of options for each name or pattern,
-- with `by` and `at`.
local hashes = require("storage.hashes")
local patterns = require("scheduling.patterns")
local text = require("storage.text")
local tx = require("storage.transaction")

-- The options that make up each limit. An override replaces all of a limit's options.
local LIMITS = {
  concurrency = { "concurrency" },
  rate = { "rate", "period_ms" },
  budget = { "budget_millionths", "budget_period_ms", "monthly_millionths" },
}

local overrides = {}

local function key_of(name)
  return patterns.is_pattern(name) and "override_patterns" or "overrides"
end

local any_exist = tx.memo(function()
  return tx.read("EXISTS", "overrides", tx.prefix .. "override_patterns") > 0
end)

local read_all = tx.memo(hashes.all)

local function states(fields, limit)
  for _, option in ipairs(LIMITS[limit]) do
    if fields[option] then
      return true
    end
  end
  return false
end

local function copy_limit(limit, from, into)
  for _, option in ipairs(LIMITS[limit]) do
    into[option] = from[option]
  end
end

local function replace_limits(options, lines)
  local stated = text.numbers(lines or "")
  for limit in pairs(LIMITS) do
    if states(stated, limit) then
      copy_limit(limit, stated, options)
    end
  end
end

-- Like a declared pattern, a pattern's override yields to a narrower declaration.
local function reaches(pattern, declared_as)
  return not declared_as
    or patterns.is_pattern(declared_as) and not patterns.is_narrower(declared_as, pattern)
end

-- Change a resource's declared `options`. `declared_as` is nil if no app declares the resource.
function overrides.apply(options, name, declared_as)
  if not any_exist("") then
    return
  end
  local by_pattern = read_all("override_patterns")
  local narrowest_first = patterns.among(by_pattern)
  for i = #narrowest_first, 1, -1 do
    local pattern = narrowest_first[i]
    if patterns.matches(pattern, name) and reaches(pattern, declared_as) then
      replace_limits(options, by_pattern[pattern])
    end
  end
  replace_limits(options, hashes.get("overrides", name))
end

-- Give each of the named `limits` its options in `stated`, or clear it if there are none. Returns
-- whether anything changed.
function overrides.change(name, limits, stated, by)
  local fields, has_changed, is_empty =
    text.fields(hashes.get(key_of(name), name) or ""), false, true
  for _, limit in ipairs(limits) do
    for _, option in ipairs(LIMITS[limit]) do
      has_changed = has_changed or fields[option] ~= stated[option]
    end
    copy_limit(limit, stated, fields)
  end
  for limit in pairs(LIMITS) do
    is_empty = is_empty and not states(fields, limit)
  end
  if has_changed then
    fields.by, fields.at = by, tx.now
    hashes.set(key_of(name), name, not is_empty and text.lines(fields) or nil)
  end
  return has_changed
end

function overrides.remove(name)
  hashes.set(key_of(name), name, nil)
end

return overrides
