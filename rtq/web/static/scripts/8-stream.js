// Following a task's stream. The log ends with a form that asks for the entries after it.

const MOST_PASSAGES = 5000;

const pixelsBelow = (log) => log.scrollHeight - log.scrollTop - log.clientHeight;

function addPassages(log, fresh) {
  byId("read-on").remove();
  for (const child of fresh.querySelectorAll("#log > :not(#earlier-entries)")) {
    const kind = child.dataset.continues;
    const line = kind && [...log.querySelectorAll(`.${kind} > pre`)].at(-1);
    if (line) line.append(child.querySelector("pre").textContent);
    else log.append(child);
  }
}

// This keeps a page that is left open from growing without end.
function dropOldestPassages(log) {
  while (log.children.length > MOST_PASSAGES) {
    byId("earlier-entries").hidden = false;
    byId("earlier-entries").nextElementSibling.remove();
  }
}

async function readOn(log, form) {
  const follows = log.hasAttribute("data-follows");
  // A stream that is read from the start may be very long, so it loads as the reader scrolls.
  const canRest = !follows && pixelsBelow(log) > 3 * log.clientHeight;
  if (canRest || document.hidden || live.isPaused) return false;
  const fresh = await fetchPage(...request(form));
  if (!fresh?.getElementById("log")) return false;

  // Only a reader who is at the end moves with it. One who is still catching up would skip text.
  const staysAtEnd = pixelsBelow(log) < 24 && (follows || form.dataset.wait !== "0");
  addPassages(log, fresh);
  if (staysAtEnd && follows) dropOldestPassages(log);
  if (staysAtEnd) log.scrollTop = log.scrollHeight;
  return true;
}

async function followStream() {
  const log = byId("log");
  if (!log || log.isFollowed) return;
  log.isFollowed = true;
  if (log.hasAttribute("data-follows")) log.scrollTop = log.scrollHeight;
  while (log.isConnected) {
    const form = byId("read-on");
    await sleep(Number(form.dataset.wait));
    if (!(await readOn(log, form))) await sleep(500);
  }
}

addEventListener("DOMContentLoaded", followStream);
addEventListener("rtq:changed", followStream);
