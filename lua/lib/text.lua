-- The small text formats that arguments and fields use. Names never hold white space.
local text = {}

local digits = {}

-- `..` would round a number to 14 digits, and redis.call formats one slowly. A batch repeats the
-- same few numbers.
function text.int(number)
  digits[number] = digits[number] or string.format("%d", number)
  return digits[number]
end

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

-- Remember, for this script call, what `compute` gives for each name.
function text.memo(compute)
  local known = {}
  return function(name)
    local value = known[name]
    if value == nil then
      value = compute(name)
      known[name] = value
    end
    return value
  end
end

return text
