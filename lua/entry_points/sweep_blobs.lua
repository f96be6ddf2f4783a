-- What a sweep of a blob store keeps in Redis; see rtq/_store/blob_sweep.py.
--
-- `blob_sweeps` has when each store's next sweep is due. `unused_blobs` has the blobs to which the
-- last sweep found no reference, by when a sweep first found none.
--
-- Arguments: one of the actions below; a digest of the store's URL, or ""; that action's own
local entry_point = require("entry_point")
local hashes = require("storage.hashes")
local sorted_sets = require("storage.sorted_sets")
local tx = require("storage.transaction")

local HOUR_MS = 60 * 60 * 1000
local BETWEEN_SWEEPS_MS, KEPT_MS = 24 * HOUR_MS, 7 * 24 * HOUR_MS
-- If a sweep is silent for this long, another worker may begin one. Two at once do no harm.
local SILENCE_MS = HOUR_MS
-- A blob that something else has deleted is never listed again, so its entry goes after this long.
local FORGOTTEN_MS = 60 * 24 * HOUR_MS

local actions = {}

-- Reply: what the namespace's keys begin with
function actions.prefix()
  return tx.prefix
end

-- Reply: the time, or 0 if no sweep is due
function actions.begin(store)
  if (hashes.number("blob_sweeps", store) or 0) > tx.now then
    return 0
  end
  hashes.set("blob_sweeps", store, tx.now + SILENCE_MS)
  return tx.now
end

-- Arguments: when the sweep began; blobs to which it found no reference
-- Reply: those of them that are to be deleted
function actions.note(store, args)
  local began_at, paths, due = tonumber(args[3]), { unpack(args, 4) }, {}
  hashes.set("blob_sweeps", store, tx.now + SILENCE_MS)
  for i, since in ipairs(paths[1] and sorted_sets.scores("unused_blobs", paths) or {}) do
    if not since then
      sorted_sets.add("unused_blobs", paths[i], tx.now)
    elseif since + KEPT_MS <= began_at then
      due[#due + 1] = paths[i]
    end
  end
  return due
end

-- Arguments: blobs that have a reference, or have been deleted
function actions.forget(_, args)
  for at = 3, #args do
    sorted_sets.remove("unused_blobs", args[at])
  end
  return 0
end

function actions.finish(store)
  hashes.set("blob_sweeps", store, tx.now + BETWEEN_SWEEPS_MS)
  local gone = sorted_sets.members_up_to("unused_blobs", tx.now - FORGOTTEN_MS, tx.MAX_VALUES)
  for _, path in ipairs(gone) do
    sorted_sets.remove("unused_blobs", path)
  end
  return 0
end

return entry_point.write(function(args)
  return actions[args[1]](args[2], args)
end)
