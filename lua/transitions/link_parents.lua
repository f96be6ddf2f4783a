-- Links a new task to the parents named in its `after`. A long list is stored in `unlinked:<id>`
-- and linked in slices. `link_from` is the position of the next name there, in bytes.
local aliases = require("storage.aliases")
local backlog = require("scheduling.backlog")
local creating = require("storage.creating")
local dropped = require("storage.dropped")
local release_dependants = require("transitions.release_dependants")
local sorted_sets = require("storage.sorted_sets")
local strings = require("storage.strings")
local tasks = require("storage.tasks")
local tx = require("storage.transaction")

local PAGE_BYTES = 16384
-- Stands for a parent that has completed and been dropped, so that there is nothing to wait for.
local DROPPED = {}

local link_parents = {}

-- Look a parent up with `find`. The id of a call whose unique key was taken gives the key's holder.
local function resolve(name, find)
  local parent = find(name) or dropped.has(name) and DROPPED
  if parent then
    return parent
  end
  local holder = aliases.get(name)
  return holder and (find(holder) or dropped.has(holder) and DROPPED) or nil
end

function link_parents.exists(name)
  return resolve(name, tasks.find) ~= nil
end

-- If the parent has expired since the child was enqueued, call off its postponed erasure.
local function find_or_rescue(id)
  local task = tasks.load(id)
  if task and task.erasing == "postponed" then
    task.erasing = nil
    creating.stop_postponing(id)
  end
  return tasks.find(id)
end

-- `parent` is nil if there is no such task.
local function link(child, parent_id, parent, position)
  if parent then
    parent.has_children = "1"
    sorted_sets.add("children:" .. parent_id, child.id, child.serial)
  end
  sorted_sets.add("parents:" .. child.id, parent_id, position)
  release_dependants.note_parent(child, parent_id, parent)
end

-- Link each name that is followed by a space, until the work done reaches `limit`.
local function link_names(child, names, limit)
  for name in string.gmatch(names, "([^ ]+) ") do
    if tx.work_done >= limit then
      return
    end
    local parent = resolve(name, find_or_rescue)
    if parent ~= DROPPED then
      link(child, parent and parent.id or name, parent, child.link_from)
    end
    child.link_from = child.link_from + #name + 1
    tx.work_done = tx.work_done + 1
  end
end

-- `origin` is the task that the child follows up, if any.
function link_parents.begin(child, after, limit, origin)
  local names = after .. " "
  child.link_from = 0
  link_names(child, names, limit)
  if child.link_from >= #names then
    child.link_from = nil
  else
    strings.set("unlinked", child.id, names)
    creating.begin(child, origin)
    backlog.add(child.id)
  end
  release_dependants.judge(child)
end

-- Give one more parent to a child that still waits for its others.
function link_parents.add(child, parent)
  link(child, parent.id, parent, tx.ticket())
end

-- Link the next of the stored names. Returns whether all are linked.
function link_parents.advance(child, limit)
  local from = child.link_from
  local names = strings.part("unlinked", child.id, from, PAGE_BYTES)
  link_names(child, names, limit)
  if #names < PAGE_BYTES and child.link_from >= from + #names then
    child.link_from = nil
    strings.delete("unlinked:" .. child.id)
    creating.finish(child.id)
  end
  release_dependants.judge(child)
  return not child.link_from
end

return link_parents
