-- Ask the ACL about every command that the Lua uses, since a refusal in a commit cannot be undone.
--
-- Arguments: the commands
-- Reply: those that this user may not run on the namespace
local entry_point = require("entry_point")
local tx = require("storage.transaction")

-- The check needs a valid number of arguments, so this tries each. It starts with the most, because
-- Valkey 9.1 does not check the number, and crashes on too few.
local function allowed(command)
  local name = tx.prefix .. "hints:workers"
  local args = { command, name, name, name, name, name, name }
  for count = #args, 1, -1 do
    local valid, answer = pcall(redis.acl_check_cmd, unpack(args, 1, count))
    if valid then
      return answer
    end
  end
  return true
end

return entry_point.read(function(commands)
  local denied = {}
  for _, command in ipairs(redis.acl_check_cmd and commands or {}) do
    denied[#denied + 1] = not allowed(command) and command or nil
  end
  return denied
end, "older newer closed")
