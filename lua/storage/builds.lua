-- A list of builds, oldest first, stored as one word. Each is percent-encoded and ends in a comma.
local builds = {}

-- Far more builds than ever run at once. One that drops off the list just tries the task again.
local MAX_BUILDS = 50

local function escape(character)
  return string.format("%%%02X", string.byte(character))
end

local function encode(build)
  return (string.gsub(build, "[^A-Za-z0-9._-]", escape)) .. ","
end

function builds.has(list, build)
  return string.find("," .. list, "," .. encode(build), 1, true) ~= nil
end

function builds.with(list, build)
  if builds.has(list, build) then
    return list
  elseif select(2, string.gsub(list, ",", "")) >= MAX_BUILDS then
    list = string.match(list, ",(.*)$")
  end
  return list .. encode(build)
end

return builds
