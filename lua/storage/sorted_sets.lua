-- Sorted sets with whole-number scores. Writes are gathered until the commit, and reads see them.
--
-- Reads give entries as Redis does: member, score, member, score... Any score may be text.
local digits = require("storage.digits")
local tx = require("storage.transaction")

local sorted_sets = {}

-- The writer reuses these lists, because growing new ones would cost more than filling them.
local added, removed = {}, {}

-- For each key, the new score of each changed member, or false if it is removed.
local get_changes, read_changes = tx.table(function(keys, prefix)
  for key, changes in next, keys do
    local additions, removals = 0, 0
    for member, score in next, changes do
      if score then
        added[additions + 1] = type(score) == "string" and score or digits[score]
        added[additions + 2], additions = member, additions + 2
      else
        removed[removals + 1], removals = member, removals + 1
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

-- For each key, how many of its lowest stored members go. Written before the changes above.
local get_dropped, read_dropped = tx.table(function(counts, prefix)
  for key, count in next, counts do
    tx.send("ZREMRANGEBYRANK", prefix .. key, "0", digits[count - 1])
  end
end)

-- Ranges of scores whose members are all removed. Also written before the changes above.
local get_spans = tx.table(function(spans, prefix)
  for _, span in ipairs(spans) do
    tx.send("ZREMRANGEBYSCORE", prefix .. span.key, digits[span.low], digits[span.high])
    local changes = get_changes()[span.key]
    for _, member in ipairs(span.members) do
      changes[member] = changes[member] or nil -- It needs no ZREM.
    end
  end
end)

-- For each key, how many of its lowest stored members have changed, so that reads can skip them.
local get_skipped = tx.table()

-- With a score of false, the member is removed.
function sorted_sets.add(key, member, score)
  local keys = get_changes()
  if keys[key] then
    keys[key][member] = score
  else
    keys[key] = { [member] = score }
  end
end

function sorted_sets.remove(key, member)
  return sorted_sets.add(key, member, false)
end

-- Remove `members`, which are all those with scores from `low` to `high`. Redis then logs and
-- replicates only the two scores, where `remove` would repeat every member.
function sorted_sets.remove_between(key, low, high, members)
  for _, member in ipairs(members) do
    sorted_sets.remove(key, member)
  end
  table.insert(get_spans(), { key = key, low = low, high = high, members = members })
end

function sorted_sets.delete(key)
  get_changes()[key] = {}
  tx.delete(key)
end

local function dropped_from(key)
  return read_dropped()[key] or 0
end

local function stored_page(key, from, offset, count)
  local source = tx.source(key)
  if not from then
    return redis.call("ZRANGE", source, digits[offset], digits[offset + count - 1], "WITHSCORES")
  end
  local low, skip, take = digits[from], digits[offset], digits[count]
  return redis.call("ZRANGEBYSCORE", source, low, "+inf", "WITHSCORES", "LIMIT", skip, take)
end

-- The first `count` stored entries that this call has not changed, from the score `from` if given.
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

-- Insert an entry into `entries` in order of score, and keep only the first `count`.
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

-- The first `count` entries with a score of `from` or more. If `from` is nil, the first of all.
function sorted_sets.range(key, from, count)
  local changes = read_changes()[key]
  if not (changes or from) then
    return stored_page(key, nil, dropped_from(key), count)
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

-- The member with the lowest score, and that score. For an empty set: nil and infinity.
function sorted_sets.first(key)
  local entry = sorted_sets.range(key, nil, 1)
  local member = entry[1]
  return member, member and entry[2] + 0 or math.huge
end

-- Up to `count` members with scores up to `highest`, lowest first.
function sorted_sets.members_up_to(key, highest, count)
  if not read_changes()[key] then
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

-- Remove the first `count` of the `members` that `members_up_to` has just returned. For the rest of
-- the call, read the set only from its start, or with `newest`.
function sorted_sets.remove_first(key, members, count)
  local changes = read_changes()[key]
  if count > 0 and not changes then
    get_dropped()[key] = dropped_from(key) + count
    return
  end
  for i = 1, count do
    changes[members[i]] = false
  end
end

-- About `count` members, highest score first. Members added in this call must score highest.
function sorted_sets.newest(key, count)
  local changes, members = read_changes()[key] or {}, {}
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
  local scores, changes = tx.read("ZMSCORE", key, unpack(members)), read_changes()[key]
  for i, member in ipairs(changes and members or {}) do
    if changes[member] ~= nil then
      scores[i] = changes[member]
    end
  end
  return scores
end

function sorted_sets.score(key, member)
  local changes = read_changes()[key]
  if changes and changes[member] ~= nil then
    return tonumber(changes[member])
  end
  return tonumber(tx.read("ZSCORE", key, member))
end

return sorted_sets
