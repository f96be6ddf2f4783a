-- Ask the ACL about every command that scripts use, since a refusal half way cannot be undone.
--
-- ARGV: the commands
-- Reply: those that this user may not run on the namespace
local ns = require("ns")

-- Redis refuses a wrong number of arguments. Valkey 9.1 does not check it, and crashes on too few,
-- so the search goes downwards.
local function allowed(command)
  local name = ns.key("hints", "workers")
  local args = { command, name, name, name, name, name, name }
  for count = #args, 1, -1 do
    local valid, answer = pcall(redis.acl_check_cmd, unpack(args, 1, count))
    if valid then
      return answer
    end
  end
  return true
end

return ns.read(function()
  local denied = {}
  for _, command in ipairs(redis.acl_check_cmd and ARGV or {}) do
    denied[#denied + 1] = not allowed(command) and command or nil
  end
  return denied
end)
