// Keeping an open page up to date, by asking for it again.

const RETRY_MS = 2000;
// A page that is slow to make is asked for less often, so none takes over a tenth of the time.
const REST_FACTOR = 10;
const SIGNED_OUT = "You are no longer signed in. Sign in from another tab, and go on here.";

const live = { isPaused: false, isHeld: false, timer: 0, refreshes: 0 };

const byId = (id) => document.getElementById(id);
const refreshMs = () => 1000 * (byId("page")?.dataset.refresh ?? 0);

// Returns the page, or null once the banner says why there is none.
async function fetchPage(url, options = {}) {
  let trouble = "The console does not answer. This page will catch up by itself.";
  let page = null;
  try {
    const signal = AbortSignal.timeout(30_000);
    const response = await fetch(url, { ...options, signal, redirect: "manual" });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    // This page began as an error, which is over. Its address may now lead elsewhere.
    const hasRecovered = response.ok || response.type === "opaqueredirect";
    if (hasRecovered && byId("problem")?.hasAttribute("data-may-pass")) {
      location.reload();
      return null;
    } else if (fresh.getElementById("page")) {
      trouble = fresh.getElementById("banner").textContent;
      if (response.status < 500) localiseTimes((page = fresh));
    } else if (response.status < 500) {
      trouble = SIGNED_OUT;
    }
  } catch {
    // The banner says so.
  }
  if (byId("banner").textContent !== trouble) byId("banner").textContent = trouble;
  showLiveSwitch();
  return page;
}

// Returns whether part of the page was held still.
function update(fresh) {
  const page = byId("page");
  const still = stillRows();
  const typedIn = [...page.querySelectorAll(".items textarea")].filter((note) => note.value);
  const actedOn = page.querySelectorAll("[data-acted]");
  const kept = [...still, ...typedIn.map(rowOf), ...actedOn, ...answeredInView(fresh)];
  for (const row of kept) {
    if (row.id && !fresh.getElementById(row.id)) sayIsGone(row);
  }
  // A page that got shorter would scroll.
  page.style.minHeight = still.length ? `${page.offsetHeight}px` : "";
  document.title = fresh.title;
  settlingButtons(() => morph(page, fresh.getElementById("page"), { kept, still }));
  dispatchEvent(new Event("rtq:changed"));
  return still.length > 0;
}

async function refresh({ force = false } = {}) {
  if (!refreshMs()) return;
  clearTimeout(live.timer);
  const number = ++live.refreshes;
  const began = performance.now();
  let waitMs = 500;
  if (force || !(live.isPaused || document.hidden)) {
    const fresh = await fetchPage(location.href, { headers: { "Rtq-Refresh": "1" } });
    if (number !== live.refreshes) return;
    // Ticks and dialogs are about the page as the person saw it, so none of it may change.
    const isDeciding = document.querySelector(".pick :checked, form:popover-open");
    if (fresh) live.isHeld = isDeciding ? true : update(fresh);
    showLiveSwitch();
    waitMs = fresh ? Math.max(refreshMs(), REST_FACTOR * (performance.now() - began)) : RETRY_MS;
  }
  live.timer = setTimeout(refresh, waitMs);
}

function liveState() {
  if (live.isPaused) return ["Paused", "plain"];
  if (byId("banner").textContent) return ["Waiting", "wait"];
  return live.isHeld ? ["Still", "wait"] : ["Live", "good"];
}

function showLiveSwitch() {
  const [textContent, tone] = liveState();
  Object.assign(byId("live"), { textContent, className: `quiet ${tone}`, hidden: !refreshMs() });
}

addEventListener("DOMContentLoaded", () => {
  if (!byId("page")) return;
  showLiveSwitch();
  live.timer = setTimeout(refresh, refreshMs());
  byId("live").addEventListener("click", () => {
    live.isPaused = !live.isPaused;
    showLiveSwitch();
  });
});
