-- Amounts of money, as decimal text with up to nine places. They are added as whole units and
-- billionths, because floats would drift.
local NANOS = 1e9

local amounts = { SMALLEST = "0.000000001" }

local function split(amount)
  local whole, fraction = string.match(amount, "^(%d+)%.?(%d*)$")
  return tonumber(whole), tonumber(string.sub(fraction .. "000000000", 1, 9))
end

local function join(whole, nanos)
  whole = whole + math.floor(nanos / NANOS)
  return whole < 0 and "0" or string.format("%.0f.%09d", whole, nanos % NANOS)
end

function amounts.sum(a, b)
  local a_whole, a_nanos = split(a)
  local b_whole, b_nanos = split(b)
  return join(a_whole + b_whole, a_nanos + b_nanos)
end

-- `a` minus `b`, or 0 if `b` is larger.
function amounts.less(a, b)
  local a_whole, a_nanos = split(a)
  local b_whole, b_nanos = split(b)
  return join(a_whole - b_whole, a_nanos - b_nanos)
end

function amounts.above(a, b)
  local a_whole, a_nanos = split(a)
  local b_whole, b_nanos = split(b)
  return a_whole > b_whole or (a_whole == b_whole and a_nanos > b_nanos)
end

function amounts.is_zero(amount)
  return not string.find(amount, "[1-9]")
end

-- The lower of two amounts. `a` may be nil.
function amounts.lower(a, b)
  return a and not amounts.above(a, b) and a or b
end

function amounts.tenth(amount)
  local whole, nanos = split(amount)
  return join(math.floor(whole / 10), math.floor((whole % 10 * NANOS + nanos) / 10))
end

-- Declarations, windows and metrics count in millionths. The result may have a fraction.
function amounts.to_millionths(amount)
  local whole, nanos = split(amount)
  return whole * 1e6 + nanos / 1000
end

function amounts.of_millionths(millionths)
  local whole = math.floor(millionths / 1e6)
  return join(whole, math.floor((millionths - whole * 1e6) * 1000 + 0.5))
end

return amounts
