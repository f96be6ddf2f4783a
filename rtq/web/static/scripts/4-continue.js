// Long work comes in pieces: a search, a count or a bulk change. The server ends each piece
// with an element that has `data-continue` and holds a form. After that many milliseconds the form
// is sent, and the element gives way to what the answer has in the same container.

const continuing = new WeakSet();
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function request(form) {
  const fields = new URLSearchParams(new FormData(form));
  const url = form.getAttribute("action");
  return form.method === "post" ? [url, { method: "POST", body: fields }] : [`${url}?${fields}`];
}

async function continueFrom(marker) {
  const container = marker.parentElement;
  const delayMs = Number(marker.dataset.continue);
  let fresh = null;
  for (let waitMs = delayMs; !fresh; waitMs = RETRY_MS) {
    await sleep(waitMs);
    if (!marker.isConnected || !marker.hasAttribute("data-continue")) return;
    fresh = await fetchPage(...request(marker.querySelector("form")));
  }
  const piece = fresh.getElementById(container.id) ?? fresh.getElementById("page");
  const next = piece.querySelector("[data-continue]");
  marker.before(...[...piece.children].filter((child) => child !== next));
  if (next) keepMarker(marker, next);
  else marker.remove();
  dispatchEvent(new Event("rtq:changed"));
}

// The marker stays the same element, so that its Stop button can be pressed while it changes.
function keepMarker(marker, next) {
  if (!marker.hasAttribute("data-continue")) next.removeAttribute("data-continue");
  morph(marker, next);
  continuing.delete(marker);
}

function continueAll() {
  for (const marker of document.querySelectorAll("[data-continue]")) {
    if (continuing.has(marker)) continue;
    continuing.add(marker);
    continueFrom(marker);
  }
}

addEventListener("rtq:changed", continueAll);

addEventListener("DOMContentLoaded", () => {
  document.documentElement.classList.add("scripted");
  continueAll();
});

addEventListener("click", ({ target }) => {
  if (!target.matches("[data-stop]")) return;
  target.closest("[data-continue]").removeAttribute("data-continue");
});
