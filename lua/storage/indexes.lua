-- Every task is in exactly one place: its lane while it is ready, or else one of these indexes.
--
--   blocked, unapproved              by when it began to wait for parents, or for a person
--   suspended                        by when its handler began a wait that has no deadline
--   held                             by when it was held for a fix (see holds.lua)
--   gated                            by when it is due
--   running                          by lease deadline, while an attempt is open
--   completed, failed, cancelled     by when it finished
--   kept                             by when it finished; past retention, but still needed
--
-- A suspended task that has posed a question is also in the index `asking`.
--
-- An entry is "<serial> <id> <lane>". The serial breaks ties in enqueue order. The lane lets a list
-- filter without reading records, and lets a task whose record was deleted be cleared away.
local cache = require("storage.cache")
local names = require("storage.names")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local indexes = {}

indexes.keys = cache(function(name)
  return "index:" .. name
end)

-- A serial is twelve hex digits. Formatting is slow, so the first ten and the last two are cached.
local first_digits = cache(function(serial)
  return string.format("%010x", serial / 256)
end)
local last_digits = cache(function(serial)
  return string.format("%02x ", serial)
end)

function indexes.entry(id, task)
  local serial = task.serial + 0
  local last = serial % 256
  return first_digits[serial - last] .. last_digits[last] .. id .. " " .. task.lane
end

function indexes.parse(entry)
  local id, lane = string.match(entry, "^%x+ ([^ ]+) (.*)$")
  return id, names.lanes[lane]
end

function indexes.enter(task, name, score)
  sorted_sets.add(indexes.keys[name], indexes.entry(task.id, task), score)
  task.index = name
end

function indexes.leave(task)
  sorted_sets.remove(indexes.keys[task.index], indexes.entry(task.id, task))
  task.index = nil
end

local function serial_in(entry)
  return tonumber(string.sub(entry, 1, 12), 16)
end

-- The positions in an index just before and just after an entry, which may have been removed.
-- Entries with equal scores are in order of serial, so a binary search finds its place.
local function around(key, score, entry)
  local low = tx.read("ZCOUNT", key, "-inf", "(" .. score)
  local past_ties = tx.read("ZCOUNT", key, "-inf", score)
  local high = past_ties
  while low < high do
    local middle = math.floor((low + high) / 2)
    if serial_in(tx.read("ZRANGE", key, middle, middle)[1]) < serial_in(entry) then
      low = middle + 1
    else
      high = middle
    end
  end
  -- A task that was retried and has finished again has the same entry, with a later score.
  local is_there = low < past_ties and tx.read("ZRANGE", key, low, low)[1] == entry
  return low - 1, is_there and low + 1 or low
end

-- Up to `count` stored entries, as entry, score, entry, score... With `entry` and its `score`, the
-- page begins after that entry.
function indexes.page(name, reverse, count, score, entry)
  local key, first = indexes.keys[name], 0
  if entry then
    local before, after = around(key, score, entry)
    first = reverse and tx.read("ZCARD", key) - 1 - before or after
  end
  return tx.read(reverse and "ZREVRANGE" or "ZRANGE", key, first, first + count - 1, "WITHSCORES")
end

return indexes
