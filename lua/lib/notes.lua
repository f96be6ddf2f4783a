-- What people did to a task and said about it, as "<action> <at> <after attempt> <text>".
local ns = require("ns")
local text = require("text")

local MAX_NOTES = 50

local notes = {}

function notes.add(task, action, note)
  local key = ns.key("notes", task.id)
  local line = table.concat({ action, text.int(ns.now), text.int(task.attempt), note }, " ")
  if redis.call("RPUSH", key, line) > MAX_NOTES then
    redis.call("LPOP", key)
  end
  task.has_notes = "1"
end

return notes
