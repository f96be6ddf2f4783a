-- The server's memory use, from INFO. The figures are nil if an ACL hides them, and in the sandbox.
local tx = require("storage.transaction")

local memory = {}

local read_info = tx.memo(function(section)
  local is_answered, info = pcall(redis.pcall, "INFO", section)
  return is_answered and type(info) == "string" and info or ""
end)

local function figure(name)
  return tonumber(string.match(read_info("memory"), "\n" .. name .. ":(%d+)"))
end

-- `maxmemory` in bytes, or nil if there is none or it is hidden.
function memory.limit()
  local limit = figure("maxmemory")
  return limit ~= 0 and limit or nil
end

-- Would Redis refuse an enqueue? Like Redis, this leaves out the buffers for replicas and the disk.
function memory.is_full()
  local limit = memory.limit()
  return limit and figure("used_memory") - (figure("mem_not_counted_for_evict") or 0) > limit
end

return memory
