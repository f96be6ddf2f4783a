-- Create tasks. Repeating a call finds its ids and changes nothing.
--
-- ARGV: calls (see lib/calls.lua). The client has checked the parents of a call with very many.
-- Reply: {"ok", for each call the id of its task} | {"unknown_parent", id} | {"erasing", id},
--   the last two with nothing written
local calls = require("calls")
local dependencies = require("dependencies")
local gates = require("gates")
local ns = require("ns")
local tasks = require("tasks")

local MAX_CHECKED = 4 * ns.STEP

local function unknown_parent()
  local earlier, checked = {}, 0
  for at = 1, #ARGV, calls.WIDTH do
    local id, after = ARGV[at], ARGV[at + 4]
    if after ~= "" and not tasks.load(id) then
      for parent in string.gmatch(after, "[^ ]+") do
        checked = checked + 1
        if checked > MAX_CHECKED then
          return nil
        elseif not (earlier[parent] or dependencies.find_parent(parent)) then
          return parent
        end
      end
    end
    earlier[id] = true
  end
end

return ns.grow(function()
  local unknown = unknown_parent()
  if unknown then
    return { "unknown_parent", unknown }
  end
  for at = 1, #ARGV, calls.WIDTH do
    if calls.id_is_being_erased(ARGV[at]) then
      return { "erasing", ARGV[at] }
    end
  end
  gates.open_due()
  local reply = { "ok" }
  for at = 1, #ARGV, calls.WIDTH do
    reply[#reply + 1] = calls.create(ARGV, at, MAX_CHECKED + 1)
  end
  return reply
end)
