-- A task's `key_seed` stands for the task in its steps' idempotency keys.
--
-- If Redis loses a task, the task or schedule that made it may make it again. The new task has
-- another serial, and perhaps another id, but its steps must get the same keys. So its seed depends
-- only on its maker, and on which of the maker's calls it is. A task with no maker has no seed.
-- rtq/_replay/idempotency.py has the rest.
local digits = require("storage.digits")

local key_seeds = {}

local function line_for(...)
  return "\nkey_seed " .. string.sub(redis.sha1hex(table.concat({ ... }, " ")), 1, 24)
end

-- The line of options for a task that `maker` makes. `made_as` tells that task from its others.
function key_seeds.line(maker, made_as)
  if maker.key_seed then
    return line_for(maker.key_seed, made_as)
  end
  return line_for(maker.id, digits[maker.serial], digits[maker.enqueued_at], made_as)
end

-- Replace the line `made_as` in a call's options with a seed. A runner sends that line since it
-- would have to read the maker's record to work out the seed itself.
function key_seeds.fill_in(lines, maker)
  local function seed_line(made_as)
    return key_seeds.line(maker, made_as)
  end
  return (string.gsub("\n" .. lines, "\nmade_as (%x+)", seed_line))
end

-- `created_at` tells the schedule from one with its id on another server.
function key_seeds.line_for_tick(id, schedule, tick)
  return line_for(id, schedule.created_at or "", "tick", tick)
end

return key_seeds
