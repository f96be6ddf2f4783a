-- Read a page of the ready tasks, lane by lane in order of name.
--
-- Arguments: queue or ""; handler or ""; count; the lane in which to begin or ""; the ticket after
--   which to begin in it or ""; "1" for only the lanes whose live builds are all held
-- Reply: lanes, for each its name and then id, ticket, id, ticket...; and unless that is all, the
--   lane and the ticket for the next page
local build_holds = require("scheduling.build_holds")
local entry_point = require("entry_point")
local names = require("storage.names")
local text = require("storage.text")
local tx = require("storage.transaction")

local LANES_PER_PAGE = 2 * tx.SLICE

local function lane_names(queue, from)
  -- "!" is the character after the space that ends a queue's name.
  local first, last = queue == "" and "" or queue .. " ", queue == "" and "+" or "(" .. queue .. "!"
  local is_inside = string.sub(from, 1, #first) == first
  local low = "[" .. (is_inside and from or first)
  return tx.read("ZRANGEBYLEX", "lane_names", low, last, "LIMIT", 0, LANES_PER_PAGE + 1)
end

return entry_point.read(function(args)
  local queue, handler, room, from_lane, from_ticket, only_held = unpack(args)
  local function is_wanted(lane)
    return (handler == "" or handler == lane.handler)
      and (only_held ~= "1" or build_holds.of_route(lane.route))
  end
  local rows, may_find = {}, only_held ~= "1" or build_holds.in_force()[1]
  for i, id in ipairs(may_find and lane_names(queue, from_lane) or {}) do
    local lane = names.lanes[id]
    if i > LANES_PER_PAGE then
      return text.named({ lanes = rows, lane = id, ticket = "" })
    elseif is_wanted(lane) then
      local low = id == from_lane and from_ticket ~= "" and "(" .. from_ticket or "-inf"
      local found = tx.read("ZRANGEBYSCORE", lane.key, low, "+inf", "WITHSCORES", "LIMIT", 0, room)
      rows[#rows + 1], room = { id, found }, room - #found / 2
      if room == 0 then
        return text.named({ lanes = rows, lane = id, ticket = found[#found] })
      end
    end
  end
  return text.named({ lanes = rows })
end)
