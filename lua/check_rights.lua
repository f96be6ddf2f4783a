-- Ask the ACL about every command that scripts use, since a refusal half way cannot be undone.
--
-- ARGV: the commands
-- Reply: those that this user may not run on the namespace
local ns = require("ns")

-- Redis checks the number of arguments first.
local function allowed(command)
  local args = { command }
  for count = 1, 6 do
    local valid, answer = pcall(redis.acl_check_cmd, unpack(args))
    if valid and (count > 1 or command == "TIME") then
      return answer
    end
    args[count + 1] = ns.key("hints", "workers")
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
