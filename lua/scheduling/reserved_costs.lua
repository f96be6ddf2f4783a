-- What running steps have reserved of each budget.
--
-- A budget's account is "task ID", "run ID" or "resource NAME". Its totals are "<all> <guessed>",
-- where the second is the part that stands for costs which are not yet known. A task or a run has
-- them in the field `reserved` of its record, and a resource in the hash `reserved_costs`.
local amounts = require("storage.amounts")
local hashes = require("storage.hashes")
local runs = require("storage.runs")
local tasks = require("storage.tasks")
local text = require("storage.text")
local timers = require("scheduling.timers")
local tx = require("storage.transaction")

local RECORDS = { task = tasks, run = runs }

local reserved_costs = {}

local function record_of(kind, name)
  return RECORDS[kind] and (RECORDS[kind].load(name) or {})
end

-- Returns all that is reserved in an account, and the part of that which is guessed.
function reserved_costs.of(kind, name)
  local record = record_of(kind, name)
  local line = record and record.reserved or not record and hashes.get("reserved_costs", name)
  return unpack(text.words(line or "0 0"))
end

local function change(kind, name, try, operation)
  local all, guessed = reserved_costs.of(kind, name)
  all = operation(all, try.reserved)
  guessed = try.is_guess and operation(guessed, try.reserved) or guessed
  local record, line = record_of(kind, name), not amounts.is_zero(all) and all .. " " .. guessed
  if record then
    record.reserved = line or nil
  else
    hashes.set("reserved_costs", name, line or nil)
  end
end

-- `try` is as in storage/tries.lua. It has the amount `reserved`, perhaps `is_guess`, and
-- `accounts`, which names them as words.
function reserved_costs.add(try)
  for kind, name in string.gmatch(try.accounts or "", "([^ ]+) ([^ ]+)") do
    change(kind, name, try, amounts.sum)
  end
end

-- Also has the steps that wait for those budgets ask again.
function reserved_costs.remove(try)
  for kind, name in string.gmatch(try.accounts or "", "([^ ]+) ([^ ]+)") do
    change(kind, name, try, amounts.less)
    timers.bring_forward("budget " .. kind .. " " .. name, tx.now)
  end
end

return reserved_costs
