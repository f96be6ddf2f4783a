-- Days and months in UTC. Redis gives scripts no date functions.
local DAY_MS = 24 * 3600 * 1000
local MONTH_DAYS = { 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }

local calendar = { DAY_MS = DAY_MS }

-- The day of a time, counted from 1 January 1970.
function calendar.day_of(at)
  return math.floor(at / DAY_MS)
end

local function leap_years_before(year)
  return math.floor((year - 1) / 4) - math.floor((year - 1) / 100) + math.floor((year - 1) / 400)
end

local function first_day_of(year)
  return (year - 1970) * 365 + leap_years_before(year) - leap_years_before(1970)
end

-- When the month of a time begins, and when it ends.
function calendar.month_of(at)
  local day = calendar.day_of(at)
  local year = 1970 + math.floor(day / 365)
  while first_day_of(year) > day do
    year = year - 1
  end
  local first = first_day_of(year)
  local leap_days = first_day_of(year + 1) - first - 365
  for month, days in ipairs(MONTH_DAYS) do
    local next_first = first + days + (month == 2 and leap_days or 0)
    if day < next_first then
      return first * DAY_MS, next_first * DAY_MS
    end
    first = next_first
  end
end

return calendar
