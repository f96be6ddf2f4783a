-- The small text formats of arguments, fields and replies. A name never contains white space.
local digits = require("storage.digits")

local text = {}

function text.words(line)
  local words = {}
  for word in string.gmatch(line or "", "[^ ]+") do
    words[#words + 1] = word
  end
  return words
end

-- The position of each name in a list, by name.
function text.positions(list)
  local found = {}
  for position, name in ipairs(list) do
    found[name] = position
  end
  return found
end

function text.has_word(line, word)
  return line ~= nil and string.find(" " .. line .. " ", " " .. word .. " ", 1, true) ~= nil
end

-- `line`, which may be nil, with `word` added unless it is there already.
function text.with_word(line, word)
  return text.has_word(line, word) and line or line and line .. " " .. word or word
end

-- `line` without `word`, or nil if no word is left.
function text.without_word(line, word)
  local others = {}
  for _, each in ipairs(text.words(line)) do
    others[#others + 1] = each ~= word and each or nil
  end
  return others[1] and table.concat(others, " ")
end

-- Parse lines of "name value" into a table of strings: `into`, or else a new one.
function text.fields(lines, into)
  local fields = into or {}
  for name, value in string.gmatch(lines, "([^ \n]+) ([^\n]*)") do
    fields[name] = value
  end
  return fields
end

-- Like `fields`, but the values are numbers. One that is not a number is left out.
function text.numbers(lines, into)
  local fields = into or {}
  for name, value in string.gmatch(lines, "([^ \n]+) ([^\n]*)") do
    fields[name] = tonumber(value)
  end
  return fields
end

-- Parse a row: lines of "name value", a blank line, and a body. Returns the fields, and the
-- position at which the body begins.
function text.row(row)
  local blank = string.find(row, "\n\n", 1, true)
  return text.fields(string.sub(row, 1, blank)), blank + 2
end

function text.lines(fields)
  local lines = {}
  for name, value in pairs(fields) do
    lines[#lines + 1] = name .. " " .. (type(value) == "number" and digits[value] or value)
  end
  return table.concat(lines, "\n")
end

-- A table as the list name, value, name, value..., as replies use it. False values are left out.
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
