-- Removes a worker that has left or was lost. Another takes over its alarm and its wake-ups.
local alarm = require("scheduling.alarm")
local attempt_builds = require("storage.attempt_builds")
local data_loss = require("transitions.data_loss")
local events = require("storage.events")
local idle = require("scheduling.idle")
local workers = require("storage.workers")

return function(id, event)
  local worker = workers.load(id)
  if worker and worker.group then
    local _, was_idle = workers.activity(worker)
    idle.leave(worker.group, id, was_idle)
  end
  alarm.hand_over(id)
  attempt_builds.keep(id)
  workers.remove(id)
  events.emit(event, id)
  if event == "worker_lost" then
    data_loss.note_removal(id)
  end
end
