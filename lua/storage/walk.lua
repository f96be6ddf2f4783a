-- Visits the members of a large sorted set in slices. No two members may have the same score.
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

-- Call `visit(subject, member)` from the score `from` on, until the work done reaches `limit`.
-- Returns the score at which to go on, or nil at the end.
return function(key, from, limit, visit, subject)
  local count = tx.room(limit)
  local entries = sorted_sets.range(key, from, count)
  for i = 1, #entries, 2 do
    visit(subject, entries[i])
    tx.work_done = tx.work_done + 1
    if tx.work_done >= limit or i + 1 == 2 * count then
      return entries[i + 1] + 1
    end
  end
end
