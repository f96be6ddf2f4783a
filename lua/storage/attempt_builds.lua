-- Says which build ran an attempt.
--
-- A claim's token has its worker and its ticket, and the worker's record has the ticket at which it
-- took its build. So a task that completes stores nothing for this. When a worker leaves or changes
-- its build, `builds:<worker>` keeps "<ticket> <build>" lines for longer than completed tasks stay.
local hashes = require("storage.hashes")
local strings = require("storage.strings")
local text = require("storage.text")
local workers = require("storage.workers")

local DAY_MS = 24 * 3600 * 1000
local MIN_KEEP_MS, MAX_KEEP_MS = 7 * DAY_MS, 365 * DAY_MS
local MAX_BUILDS = 50

local attempt_builds = {}

-- Newest first, and including the build that the worker has now.
local function lines_of(worker_id)
  local worker = workers.load(worker_id)
  local about = text.fields(worker and worker.about or "")
  local current = about.build and about.build_ticket .. " " .. about.build .. "\n" or ""
  return current .. (strings.get_expiring("builds", worker_id) or "")
end

-- The build of a claim from `tokens.claim_of`. Nil if a worker of release 1.1 made the claim.
function attempt_builds.of(claim)
  for ticket, build in string.gmatch(lines_of(claim.worker), "(%d+) ([^\n]*)\n") do
    if ticket + 0 < claim.ticket then
      return build ~= "" and build or nil
    end
  end
end

-- Call this before a worker is removed, or takes another build.
function attempt_builds.keep(worker_id)
  local kept = {}
  for line in string.gmatch(lines_of(worker_id), "[^\n]+\n") do
    kept[#kept + 1] = #kept < MAX_BUILDS and line or nil
  end
  if kept[1] then
    local keep_ms = (hashes.number("meta", "keep_completed_ms") or 0) + DAY_MS
    local lifetime_ms = math.min(math.max(keep_ms, MIN_KEEP_MS), MAX_KEEP_MS)
    strings.set_expiring("builds", worker_id, table.concat(kept), lifetime_ms)
  end
end

return attempt_builds
