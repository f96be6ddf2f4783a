-- Flags that let a call skip features which are not in use. All are stored in `flags` of `meta`.
--
--   tx.any_idle       some worker is idle
--   tx.any_tenants    some lane has tenants' tasks
--   tx.any_expiries   some task may expire before it starts
--
-- Release 1.1 erases the letters there that it does not know. So later flags are in `rare_flags`,
-- and a call can skip them all by testing `tx.rare_flags`.
local hashes = require("storage.hashes")
local tx = require("storage.transaction")

local flags = {
  DROPPED_GIVEN_IDS = "g", -- `dropped:given` may have a member.
  DROPPED_RANDOM_IDS = "d", -- `dropped:random` may have a member.
  HELD_BUILDS = "b", -- Some build is held for a handler.
  PAUSED_HANDLERS = "p", -- Some handler is paused.
  STEP_LANES = "l", -- A step has, at some time, waited in line.
  RISKY_TASKS = "r", -- Some task that has lost two workers is waiting for its turn.
}

function flags.set(name, value)
  if tx[name] ~= value then
    tx[name] = value
    local line = (tx.any_idle and "i" or "")
      .. (tx.any_tenants and "t" or "")
      .. (tx.any_expiries and "e" or "")
    hashes.set("meta", "flags", line ~= "" and line or nil)
  end
end

function flags.has_rare(letter)
  return tx.rare_flags and string.find(tx.rare_flags, letter, 1, true) ~= nil
end

function flags.set_rare(letter, value)
  local line = string.gsub(tx.rare_flags or "", letter, "") .. (value and letter or "")
  if line ~= (tx.rare_flags or "") then
    tx.rare_flags = line ~= "" and line
    hashes.set("meta", "rare_flags", tx.rare_flags)
  end
end

return flags
