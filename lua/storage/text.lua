-- The small text formats of arguments, fields and replies. Names never hold white space.
local digits = require("storage.digits")

local text = {}

function text.words(line)
  local words = {}
  for word in string.gmatch(line or "", "[^ ]+") do
    words[#words + 1] = word
  end
  return words
end

function text.has_word(line, word)
  return string.find(" " .. line .. " ", " " .. word .. " ", 1, true) ~= nil
end

-- Lines of "name value", as a table of strings: a new one, or `into`.
function text.fields(lines, into)
  local fields = into or {}
  for name, value in string.gmatch(lines, "([^ \n]+) ([^\n]*)") do
    fields[name] = value
  end
  return fields
end

-- The same, as a table of numbers. A value that is no number is left out.
function text.numbers(lines, into)
  local fields = into or {}
  for name, value in string.gmatch(lines, "([^ \n]+) ([^\n]*)") do
    fields[name] = tonumber(value)
  end
  return fields
end

-- A table as lines of "name value".
function text.lines(fields)
  local lines = {}
  for name, value in pairs(fields) do
    lines[#lines + 1] = name .. " " .. (type(value) == "number" and digits[value] or value)
  end
  return table.concat(lines, "\n")
end

-- A table as a list of names and values in turn, which is how a reply names its parts. What is
-- false is left out.
function text.named(fields)
  local list, count = {}, 0
  for name, value in pairs(fields) do
    if value then
      list[count + 1], list[count + 2], count = name, value, count + 2
    end
  end
  return list
end

return text
