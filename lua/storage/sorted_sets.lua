-- Sorted sets with whole-number scores, as they will be after the commit.
--
-- Reads give entries as Redis does: member, score, member, score... Any score may be text.
local digits = require("storage.digits")
local tx = require("storage.transaction")

local sorted_sets = {}

-- Lists to work in. Growing new ones at each commit would cost more than filling them.
local added, removed = {}, {}

-- For each key, the new score of each changed member, or false if it is removed.
local get_changes, CHANGES = tx.table(function(keys, prefix)
  for key, changes in next, keys do
    local additions, removals = 0, 0
    for member, score in next, changes do
      if score then
        added[additions + 1] = type(score) == "string" and score or digits[score]
        added[additions + 2] = member
        additions = additions + 2
      else
        removals = removals + 1
        removed[removals] = member
      end
    end
    if removals > 0 then
      tx.send("ZREM", prefix .. key, unpack(removed, 1, removals))
    end
    if additions > 0 then
      tx.send("ZADD", prefix .. key, unpack(added, 1, additions))
    end
  end
end)

-- For each key, how many of its lowest stored members are removed. This is written first.
local get_dropped, DROPPED = tx.table(function(counts, prefix)
  for key, count in next, counts do
    tx.send("ZREMRANGEBYRANK", prefix .. key, "0", digits[count - 1])
  end
end)

-- Spans of scores whose members are all removed. These are written before the other changes.
local get_spans = tx.table(function(spans, prefix)
  for _, span in ipairs(spans) do
    tx.send("ZREMRANGEBYSCORE", prefix .. span.key, digits[span.low], digits[span.high])
    local changes = get_changes()[span.key]
    for _, member in ipairs(span.members) do
      changes[member] = changes[member] or nil -- It needs no ZREM.
    end
  end
end)

-- For each key, how many of its lowest stored members are known to have changed.
local get_skipped = tx.scratch()

-- With a score of false, the member is removed.
local function set(key, member, score)
  local keys = tx.tables[CHANGES] or get_changes()
  local changes = keys[key]
  if changes then
    changes[member] = score
  else
    keys[key] = { [member] = score }
  end
end

sorted_sets.add = set

function sorted_sets.remove(key, member)
  return set(key, member, false)
end

-- Remove `members`, which are all those with scores from `low` to `high`. Redis then logs and
-- replicates only the two scores, where `remove` would repeat every member.
function sorted_sets.remove_between(key, low, high, members)
  for _, member in ipairs(members) do
    set(key, member, false)
  end
  table.insert(get_spans(), { key = key, low = low, high = high, members = members })
end

function sorted_sets.delete(key)
  get_changes()[key] = {}
  tx.delete(key)
end

local function changes_to(key)
  local keys = tx.tables[CHANGES]
  return keys and keys[key]
end

local function dropped_from(key)
  local counts = tx.tables[DROPPED]
  return counts and counts[key] or 0
end

local function stored_page(key, from, offset, count)
  local source = tx.source(key)
  if not from then
    return redis.call("ZRANGE", source, digits[offset], digits[offset + count - 1], "WITHSCORES")
  end
  local low, skip, take = digits[from], digits[offset], digits[count]
  return redis.call("ZRANGEBYSCORE", source, low, "+inf", "WITHSCORES", "LIMIT", skip, take)
end

local function unchanged_entries(key, changes, from, count)
  local skipped = not from and get_skipped()
  local entries, offset, size = {}, skipped and (skipped[key] or dropped_from(key)) or 0, count
  while true do
    local page = stored_page(key, from, offset, size)
    for i = 1, #page, 2 do
      if changes[page[i]] == nil then
        local last = #entries + 2
        entries[last - 1], entries[last] = page[i], page[i + 1] + 0
        if last == 2 * count then
          return entries
        end
      elseif skipped and not entries[1] then
        skipped[key] = offset + (i + 1) / 2
      end
    end
    if #page < 2 * size then
      return entries
    end
    offset, size = offset + size, 2 * size
  end
end

-- Put an entry in its place, unless `count` others come before it.
local function insert(entries, member, score, count)
  local at = #entries + 1
  while at > 1 and entries[at - 1] > score do
    at = at - 2
  end
  if at < 2 * count then
    table.insert(entries, at, score)
    table.insert(entries, at, member)
    entries[2 * count + 2], entries[2 * count + 1] = nil, nil
  end
end

-- The first `count` entries: from a score on, or with nil from the start.
function sorted_sets.range(key, from, count)
  local changes = changes_to(key)
  if not (changes or from) then
    local at = dropped_from(key)
    return redis.call("ZRANGE", tx.prefix .. key, digits[at], digits[at + count - 1], "WITHSCORES")
  end
  changes = changes or {}
  local entries = unchanged_entries(key, changes, from, count)
  for member, score in next, changes do
    score = score and score + 0
    if score and score >= (from or score) then
      insert(entries, member, score, count)
    end
  end
  return entries
end

-- The member with the lowest score, and that score. If there is none: nil, and infinity.
function sorted_sets.first(key)
  local entry = sorted_sets.range(key, nil, 1)
  local member = entry[1]
  return member, member and entry[2] + 0 or math.huge
end

-- Up to `count` members with scores up to `highest`, lowest first.
function sorted_sets.members_up_to(key, highest, count)
  if not changes_to(key) then
    local high = highest == math.huge and "+inf" or digits[highest]
    local skip, take = digits[dropped_from(key)], digits[count]
    return redis.call("ZRANGEBYSCORE", tx.prefix .. key, "-inf", high, "LIMIT", skip, take)
  end
  local entries, members = sorted_sets.range(key, nil, count), {}
  for i = 1, #entries, 2 do
    members[#members + 1] = entries[i + 1] <= highest and entries[i] or nil
  end
  return members
end

-- Remove the first `count` of what `members_up_to` has just given. From then on, the set can only
-- be read from its start, or by `newest`.
function sorted_sets.remove_first(key, members, count)
  local changes = changes_to(key)
  if count > 0 and not changes then
    get_dropped()[key] = dropped_from(key) + count
    return
  end
  for i = 1, count do
    changes[members[i]] = false
  end
end

-- About `count` members with the highest scores, for a set whose new members score highest.
function sorted_sets.newest(key, count)
  local changes, members = changes_to(key) or {}, {}
  for member, score in next, changes do
    members[#members + 1] = score and member or nil
  end
  table.sort(members, function(a, b)
    return changes[a] + 0 > changes[b] + 0
  end)
  local left = math.min(count, tx.read("ZCARD", key) - dropped_from(key))
  for _, member in ipairs(left > 0 and tx.read("ZREVRANGE", key, "0", digits[left - 1]) or {}) do
    members[#members + 1] = changes[member] == nil and member or nil
  end
  return members
end

-- The score of each of up to `tx.MAX_VALUES` members, or false for one that is not in the set.
function sorted_sets.scores(key, members)
  local scores, changes = redis.call("ZMSCORE", tx.source(key), unpack(members)), changes_to(key)
  for i = 1, changes and #members or 0 do
    if changes[members[i]] ~= nil then
      scores[i] = changes[members[i]]
    end
  end
  return scores
end

function sorted_sets.score(key, member)
  local changes = changes_to(key)
  if changes and changes[member] ~= nil then
    return tonumber(changes[member])
  end
  return tonumber(redis.call("ZSCORE", tx.source(key), member))
end

return sorted_sets
