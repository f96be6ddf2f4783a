-- Lists of builds, oldest first, as one word: each build is percent-encoded and ends with a comma.
local builds = {}

-- Far more than are ever up at once. A build that has dropped off a list only tries once more.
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

-- The list with one more build.
function builds.with(list, build)
  if builds.has(list, build) then
    return list
  elseif select(2, string.gsub(list, ",", "")) >= MAX_BUILDS then
    list = string.match(list, ",(.*)$")
  end
  return list .. encode(build)
end

return builds
