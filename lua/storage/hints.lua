-- Hints are pub/sub messages that tell listeners to look again. Nothing depends on one arriving.
--
-- An audience is "results", "workers" or "worker:<id>". A message has one topic on each line.
local tx = require("storage.transaction")

local hints = {}

-- Publish at once. Returns false if it is certain that nobody listens. An ACL may forbid channels,
-- and that must not fail the call.
function hints.publish(audience, topics)
  return redis.pcall("SPUBLISH", tx.prefix .. "hints:" .. audience, topics) ~= 0
end

local get_topics = tx.table(function(by_audience)
  for audience, topics in next, by_audience do
    local lines = {}
    for topic in next, topics do
      lines[#lines + 1] = topic
    end
    hints.publish(audience, table.concat(lines, "\n"))
  end
end)

-- Publish at the commit, in one message with the audience's other topics.
function hints.add(audience, topic)
  local by_audience = get_topics()
  by_audience[audience] = by_audience[audience] or {}
  by_audience[audience][topic] = true
end

return hints
