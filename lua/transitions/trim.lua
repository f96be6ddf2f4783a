-- Deletes a finished task's arguments, steps, stream and output, to keep finished work under its
-- cap. The record, result and history stay. The task can no longer be retried.
local hashes = require("storage.hashes")
local tasks = require("storage.tasks")

-- stylua: ignore
local STAYS = {
  result = true, history = true, notes = true,
  signals = true, -- It has the keys of the signals that were sent, which go on deduplicating.
  undos = true, -- They are still to be enqueued.
  -- These tie it to other tasks.
  parents = true, awaited = true, broken = true, unlinked = true, staged = true, staged_ids = true,
  subtasks = true, waited_by = true,
}

return function(task)
  tasks.delete_parts(task.id, task, STAYS)
  if task.unread > 0 then
    hashes.delete("signals:" .. task.id)
  end
  task.trimmed, task.stream_trimmed = "1", task.stream_cursor
  task.step_bytes, task.stream_bytes, task.unread, task.unread_bytes = nil, nil, nil, nil
end
