-- What has been spent, by day. It does not depend on tasks' records, so it outlives them.
--
-- The hash `spent_on:<day>` has an amount for each row: "<tenant> <handler> <resource>...". The
-- tenant may be empty. Each spend is added to exactly one row, so any sum of rows is exact.
local amounts = require("storage.amounts")
local calendar = require("storage.calendar")
local digits = require("storage.digits")
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

-- Once a day has this many rows, new ones leave out short-lived names (see transitions/charge.lua).
local CROWDED_ROWS = 1000

local usage = { KEPT_DAYS = 400 }

function usage.key(day)
  return "spent_on:" .. digits[day]
end

function usage.row(tenant, handler, resources)
  return table.concat({ tenant or "", handler, unpack(resources) }, " ")
end

-- Is the row stored today, or is there room for it?
function usage.has_room_for(row)
  local key = usage.key(calendar.day_of(tx.now))
  return hashes.get(key, row) ~= nil or tx.read("HLEN", key) < CROWDED_ROWS
end

local function add(day, row, amount)
  local key = usage.key(day)
  hashes.set(key, row, amounts.sum(hashes.get(key, row) or "0", amount))
  hashes.expire(key, (day + 1 + usage.KEPT_DAYS) * calendar.DAY_MS - tx.now)
end

function usage.add(row, amount)
  add(calendar.day_of(tx.now), row, amount)
end

-- Add a row's amount to another row of its day, and remove it.
function usage.move(day, from, to)
  local amount = hashes.get(usage.key(day), from)
  if amount then
    hashes.set(usage.key(day), from, nil)
    add(day, to, amount)
  end
end

return usage
