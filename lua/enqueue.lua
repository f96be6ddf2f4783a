-- Create tasks. Repeating a call finds its ids and changes nothing.
--
-- ARGV: calls (see lib/calls.lua). The client has checked the parents of a call with very many.
-- Reply: {"ok", for each call the id of its task} | {"unknown_parent", id} | {"erasing", id},
--   the last two with nothing written
local calls = require("calls")
local copies = require("copies")
local dependencies = require("dependencies")
local gates = require("gates")
local ns = require("ns")
local tasks = require("tasks")

local MAX_CHECKED = 4 * ns.STEP

local function refusal()
  local earlier, checked = {}, 0
  for at = 1, #ARGV, calls.WIDTH do
    local id, after = ARGV[at], ARGV[at + 4]
    local stored = tasks.load(id)
    if stored and stored.erasing then
      return { "erasing", id }
    elseif after ~= "" and not stored then
      for parent in string.gmatch(after, "[^ ]+") do
        checked = checked + 1
        if checked > MAX_CHECKED then
          break
        elseif not (earlier[parent] or dependencies.find_parent(parent)) then
          return { "unknown_parent", parent }
        end
      end
    end
    earlier[id] = true
  end
end

return ns.grow(function()
  local alike = #ARGV > calls.WIDTH and copies.alike(ARGV)
  local refused = not alike and refusal()
  if refused then
    return refused
  end
  gates.open_due()
  local first = calls.create(ARGV, 1, MAX_CHECKED + 1)
  local copied = alike and copies.create(tasks.load(first), ARGV)
  local reply = { "ok", first }
  for at = 1 + calls.WIDTH, #ARGV, calls.WIDTH do
    reply[#reply + 1] = copied and ARGV[at] or calls.create(ARGV, at, MAX_CHECKED + 1)
  end
  return reply
end)
