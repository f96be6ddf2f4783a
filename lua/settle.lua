-- Go on with a fan-out, so that an operator's change is whole even with no worker running.
--
-- Reply: 1 if there is more to do, else 0
local ns = require("ns")
local settle = require("settle")

return ns.write(function()
  return settle.stored() and 1 or 0
end)
