-- Decides between a shared resource and a narrow one. An error in a task that needs "llm" and
-- "tenant:NAME" may be just that tenant's. So "llm" is blamed only once errors have come from
-- several such narrow names.
local resources = require("scheduling.resources")
local text = require("storage.text")

-- Errors from this many unrelated sources show that the shared resource is at fault.
local SEVERAL = 3
-- Stands for a source with no narrow name. No resource has this name.
local UNEXPLAINED = "*"

local narrower = {}

-- A name is narrow if it matches a declared pattern, or is undeclared and has a colon.
function narrower.is_narrow(name)
  return resources.pattern_of(name) ~= nil
    or string.find(name, ":", 1, true) ~= nil and not resources.is_declared(name)
end

-- The narrow names among `needs` whose breakers count errors, and so can take the blame.
function narrower.among(needs)
  local found = {}
  for _, need in ipairs(needs) do
    if narrower.is_narrow(need) and resources.options(need).threshold > 0 then
      found[#found + 1] = need
    end
  end
  return found
end

-- Add an error's narrow names to `sources`, which has a line for each source of the errors in a
-- row. Returns the new `sources`, and whether the shared resource is now to blame.
function narrower.add_source(sources, narrow_names)
  sources = sources or ""
  local words, is_known = string.gsub(sources, "\n", " "), false
  local _, count = string.gsub(sources, "\n", "")
  for _, name in ipairs(narrow_names) do
    is_known = is_known or text.has_word(words, name)
  end
  if not is_known and count < SEVERAL then
    local line = narrow_names[1] and table.concat(narrow_names, " ") or UNEXPLAINED
    sources, count = sources .. line .. "\n", count + 1
  end
  return sources, count >= SEVERAL or sources == string.rep(UNEXPLAINED .. "\n", count)
end

return narrower
