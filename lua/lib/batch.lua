-- The common shape of an operator's action on a list of tasks.
local backlog = require("backlog")
local ns = require("ns")
local settle = require("settle")
local tasks = require("tasks")

-- Apply `act` to the task of each id from ARGV[first] on. `act` returns "ok", or a refusal and its
-- subject. Reply: {1 if a fan-out is unfinished, {verdict, subject} for each id}
return function(first, act)
  return ns.write(function()
    local verdicts = {}
    for at = first, #ARGV do
      local task = tasks.find(ARGV[at])
      verdicts[#verdicts + 1] = task and { act(task) } or { "not_found" }
    end
    settle.recent()
    return { backlog.any() and 1 or 0, verdicts }
  end)
end
