-- Read a few facts about each of a page of a run's tasks, oldest first.
--
-- Arguments: the run's id, the serial after which to begin, count
-- Reply: lines, one for each task; last, the serial after which to go on, if there may be more.
--   A line has the id, the serial, "1" if the task above counts this one's spending in its own, and
--   `FIELDS` up to the lane. They are separated by spaces, and a field that the task lacks is
--   empty.
local entry_point = require("entry_point")
local runs = require("storage.runs")
local tasks = require("storage.tasks")
local text = require("storage.text")
local tx = require("storage.transaction")

-- stylua: ignore
local FIELDS = {
  "state", "reason", "spent", "spawner", "origin", "suspended", "index", "forgotten", "lane",
  "accounts",
}
local SPAWNER, ORIGIN, LANE, ACCOUNTS = 4, 5, 9, 10

local function line_of(id, serial)
  local row = tasks.read_fields(id, FIELDS)
  if not row then
    return nil
  end
  local above = row[SPAWNER] ~= "" and row[SPAWNER] or row[ORIGIN]
  local is_pooled = above ~= "" and text.has_word(row[ACCOUNTS], above)
  return id .. " " .. serial .. (is_pooled and " 1 " or "  ") .. table.concat(row, " ", 1, LANE)
end

local function members(id, after, count)
  local lone = not runs.find(id) and tasks.find(id)
  if lone and not lone.run and lone.serial > after then
    return { id, string.format("%d", lone.serial) }
  end
  local key = "run_tasks:" .. id
  return tx.read("ZRANGEBYSCORE", key, after + 1, "+inf", "WITHSCORES", "LIMIT", 0, count)
end

return entry_point.read(function(args)
  local count = tonumber(args[3])
  local entries, lines = members(args[1], tonumber(args[2]), count), {}
  for i = 1, #entries, 2 do
    lines[#lines + 1] = line_of(entries[i], entries[i + 1])
  end
  return text.named({
    lines = table.concat(lines, "\n"),
    last = #entries == 2 * count and entries[#entries],
  })
end)
