-- Which builds are held for which handlers. build_verdicts.lua decides that.
--
-- A hold is a breaker (see breakers.lua) for one handler of one build. It parks no lane, because
-- other builds may take the tasks. Instead, the workers of that build pass over the handler.
--
--   build_holds   "<app> <build> <handler>" for each hold that is not closed, by its last opening
--   held_builds   how many of those each "<app> <build>" has
--
-- A `maker` is any table with an `app` and a `build`, such as a group or an attempt's report.
local breakers = require("scheduling.breakers")
local flags = require("storage.flags")
local groups = require("storage.groups")
local hashes = require("storage.hashes")
local names = require("storage.names")
local sorted_sets = require("storage.sorted_sets")
local tasks = require("storage.tasks")
local tokens = require("storage.tokens")
local tx = require("storage.transaction")

local MAX_NAME = 200

local build_holds = {}

-- The name of the breaker. People pass it to `rtq breaker reset`, so it must be a valid name.
function build_holds.name(maker, handler)
  local name = names.BUILD_HOLD .. maker.app .. ":" .. handler .. "@" .. maker.build
  local is_valid = #name <= MAX_NAME and not string.find(name, "*", 1, true)
  return is_valid and name or names.BUILD_HOLD .. redis.sha1hex(name)
end

local function build_key(maker)
  return maker.app .. " " .. maker.build
end

local function parse(member)
  local app, build, handler = string.match(member, "^([^ ]+) ([^ ]+) ([^ ]+)$")
  return { app = app, build = build, handler = handler }
end

-- Add a hold to the two keys, or remove it from them. `hold` has `app`, `build` and `handler`.
function build_holds.list(hold, is_listed)
  local member = build_key(hold) .. " " .. hold.handler
  if is_listed ~= (sorted_sets.score("build_holds", member) ~= nil) then
    hashes.count("held_builds", build_key(hold), is_listed and 1 or -1)
  end
  sorted_sets.add("build_holds", member, is_listed and tx.now)
  flags.set_rare(flags.HELD_BUILDS, sorted_sets.first("build_holds") ~= nil)
end

-- Is the group's build held for any handler? A group of release 1.1 has no build.
function build_holds.any_for(group)
  return flags.has_rare(flags.HELD_BUILDS)
    and group.app ~= nil
    and hashes.get("held_builds", build_key(group)) ~= nil
end

-- Is the probe's attempt still open? This looks at the task, because release 1.1 can reap that
-- attempt without telling the breaker.
function build_holds.is_being_probed(breaker)
  local task = breaker.probe and tasks.peek(breaker.probe)
  return task ~= nil
    and task.token ~= nil
    and tasks.is_claimed_by(task, task.token)
    and task.attempt + 0 == breaker.probe_attempt + 0
    and tokens.claim_of(task).at == breaker.probe_at
end

-- Returns the blocker (see blockers.lua), if the group may not run the handler now. Also returns
-- the breaker, unless it is closed. So a breaker with no blocker waits for a task to probe it.
function build_holds.blocker(group, handler)
  if not build_holds.any_for(group) then
    return nil
  end
  local state, breaker, open_until = breakers.state(build_holds.name(group, handler))
  if state == "closed" then
    return nil
  elseif state == "probing" and not build_holds.is_being_probed(breaker) then
    return nil, breaker
  end
  local blocker = { kind = "fix", subject = breaker.id, ends_at = open_until }
  blocker.build, blocker.cause = breaker.build, breaker.cause
  return blocker, breaker
end

-- Does the group serve the route, and is its build not held for that?
function build_holds.may_serve(group, route)
  return groups.serves(group, route)
    and not (tx.rare_flags and build_holds.blocker(group, route.handler))
end

-- The blocker of a route whose live workers are all held.
function build_holds.of_route(route)
  local found
  for _, group in ipairs(flags.has_rare(flags.HELD_BUILDS) and groups.live() or {}) do
    if groups.serves(group, route) then
      found = build_holds.blocker(group, route.handler)
      if not found then
        return nil
      end
    end
  end
  return found
end

-- A worker of the group has claimed the task. If its hold waits for a probe, this is the probe.
function build_holds.note_claim(group, task)
  local _, breaker = build_holds.blocker(group, names.lanes[task.lane].handler)
  if breaker then
    breakers.begin_probe(breaker.id, task)
    breaker.probe_attempt = task.attempt
  end
end

-- The names of a slice of the holds, the latest to open first. A hold is left out while its build
-- has no worker, since it then keeps no task waiting.
function build_holds.in_force()
  local live, found = {}, {}
  for _, group in ipairs(flags.has_rare(flags.HELD_BUILDS) and groups.live() or {}) do
    if group.app then
      live[build_key(group)] = true
    end
  end
  for _, member in ipairs(next(live) and sorted_sets.newest("build_holds", tx.SLICE) or {}) do
    local hold = parse(member)
    found[#found + 1] = live[build_key(hold)] and build_holds.name(hold, hold.handler) or nil
  end
  return found
end

-- Unlist a slice of the holds whose breakers were forgotten, or were reset by release 1.1.
function build_holds.tidy()
  if flags.has_rare(flags.HELD_BUILDS) then
    for _, member in ipairs(sorted_sets.members_up_to("build_holds", math.huge, tx.SLICE)) do
      local hold = parse(member)
      if breakers.state(build_holds.name(hold, hold.handler)) == "closed" then
        build_holds.list(hold, false)
      end
    end
  end
end

return build_holds
