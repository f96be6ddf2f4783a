-- The hash `last_costs` has what each kind of step last cost, if its cost is a function. A kind is
-- a digest of the handler's name and the step's.
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

-- Steps' names may be made of data, so past this many kinds a new one replaces any other.
local MAX_KINDS = 10000

local last_costs = {}

function last_costs.get(kind)
  return hashes.get("last_costs", kind)
end

function last_costs.set(kind, amount)
  if not last_costs.get(kind) and tx.read("HLEN", "last_costs") >= MAX_KINDS then
    hashes.set("last_costs", tx.read("HRANDFIELD", "last_costs"), nil)
  end
  hashes.set("last_costs", kind, amount)
end

return last_costs
