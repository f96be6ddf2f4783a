// Keeping an open page up to date, by asking for it again.

const RETRY_MS = 2000;
// A page that is slow to make is asked for less often, so none takes over a tenth of the time.
const REST_FACTOR = 10;
const AIMING_MS = 2500;

const live = { isPaused: false, timer: 0, turn: 0, aimedAt: -Infinity };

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
    if (fresh.getElementById("page")) {
      trouble = fresh.getElementById("banner").textContent;
      if (response.status < 500) localiseTimes((page = fresh));
    } else if (response.status < 500) {
      trouble = "You are no longer signed in. Reload the page to go on.";
    }
  } catch {
    // The banner says so.
  }
  if (byId("banner").textContent !== trouble) byId("banner").textContent = trouble;
  showLiveSwitch();
  return page;
}

// Rows must not move while a person ticks them, or is about to press a button in one.
function isHeld() {
  const isAiming = performance.now() - live.aimedAt < AIMING_MS;
  return live.isPaused || document.hidden || isAiming || !!document.querySelector(".pick :checked");
}

async function refresh({ force = false } = {}) {
  if (!refreshMs()) return;
  clearTimeout(live.timer);
  const turn = ++live.turn;
  const began = performance.now();
  let waitMs = 500;
  if (force || !isHeld()) {
    // A page that began as an error has yet to get the parts that a refresh leaves out.
    const headers = byId("problem") ? {} : { "Rtq-Refresh": "1" };
    const fresh = await fetchPage(location.href, { headers });
    if (turn !== live.turn) return;
    if (fresh && (force || !isHeld())) {
      document.title = fresh.title;
      morph(byId("page"), fresh.getElementById("page"));
      dispatchEvent(new Event("rtq:changed"));
    }
    waitMs = fresh ? Math.max(refreshMs(), REST_FACTOR * (performance.now() - began)) : RETRY_MS;
  }
  live.timer = setTimeout(refresh, waitMs);
}

function showLiveSwitch() {
  const button = byId("live");
  const running = byId("banner").textContent ? ["Waiting", "wait"] : ["Live", "good"];
  const [words, tone] = live.isPaused ? ["Paused", "plain"] : running;
  Object.assign(button, { textContent: words, className: `quiet ${tone}`, hidden: !refreshMs() });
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

addEventListener("pointermove", ({ target }) => {
  live.aimedAt = target.closest?.("main button, main .button") ? performance.now() : -Infinity;
});
