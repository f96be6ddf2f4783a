// Sending a change without leaving the page. If it is refused, what was typed is still there.

const SHOWN_MS = 5000;
const UNKNOWN = "This may have been done. The page keeps sending it, and will say what happened.";
// The person is signed out, or Redis is away.
const SAYS_NOTHING_OF_THE_CHANGE = [401, 403, 503];
let toastTimer = 0;

function toast(words, tone) {
  const element = byId("toast");
  element.hidePopover(); // Shown anew, it lies above an open dialog.
  element.showPopover();
  Object.assign(element, { textContent: words, className: `toast ${tone}` });
  element.onclick = () => element.hidePopover();
  clearTimeout(toastTimer);
  toastTimer = setTimeout(element.onclick, (tone === "good" ? 1 : 3) * SHOWN_MS);
}

// What rows have yet to say. A new line in one would push down the rows after it.
const unsaid = new Map();

function sayWhatCanBeSaid() {
  for (const [row, { words, tone }] of unsaid) {
    const said = row.querySelector(".outcome");
    // The line lies over the form of an answered question, so it pushes nothing.
    const answered = !said && row.querySelector(".request [data-done]");
    const isAboveStill = stillRows().some((still) => row.compareDocumentPosition(still) === FOLLOWING);
    if (isAboveStill && !answered) continue;
    unsaid.delete(row);
    const line = said ?? document.createElement("p");
    settlingButtons(() => {
      Object.assign(line, { textContent: words, className: `outcome toned ${tone}`, role: "status" });
      if (!said) (answered || row.querySelector(".lead") || row).append(line);
    });
  }
}

// In the row if there is one, and in a toast if there is none or the row must wait.
function say(row, words, tone) {
  if (row) unsaid.set(row, { words, tone });
  sayWhatCanBeSaid();
  if (!row || unsaid.has(row)) toast(words, tone);
}

async function sayIsGone(row) {
  const isExplained = () => row.matches("[data-acted], :has(.outcome)") || unsaid.has(row);
  // A table's row may only have moved to another page of the list.
  if (row.matches("tr") || isExplained()) return;
  const news = row.dataset.news && (await fetchJson(row.dataset.news));
  const words = news?.ok ? news.message : "This has changed since it was shown.";
  const note = row.querySelector("textarea")?.value ? " Your note has not been sent." : "";
  if (isExplained()) return;
  if (!note) row.querySelector("form")?.setAttribute("data-done", "");
  unsaid.set(row, { words: words + note, tone: "wait" });
  sayWhatCanBeSaid();
}

addEventListener("rtq:changed", sayWhatCanBeSaid);

// The answer has `is_unknown` if the change may have been made.
async function fetchJson(url, options = {}) {
  try {
    const response = await fetch(url, {
      ...options,
      headers: { Accept: "application/json" },
      redirect: "manual",
      signal: AbortSignal.timeout(30_000),
    });
    const { ok, status } = response;
    const answer = await response.json().catch(() => null);
    if (answer?.message) return { ok, status, ...answer };
    // Something in front of the console has answered. A redirect has the status 0.
    if ([0, 401, 403].includes(status)) return { message: SIGNED_OUT };
    if (!ok && status < 500) return { message: `A proxy refused this, with the status ${status}.` };
  } catch {
    // The request may have arrived all the same.
  }
  return { is_unknown: true };
}

// The server acts on a form only once, so the way to learn what happened is to send it again.
async function send(form, button, row) {
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const options = { method: "POST", body: new URLSearchParams(new FormData(form, button)) };
  let answer = await fetchJson(url, options);
  if (!answer.is_unknown) return answer;
  do {
    say(row, UNKNOWN, "wait");
    await sleep(RETRY_MS);
    answer = await fetchJson(url, options);
  } while (!answer.status || SAYS_NOTHING_OF_THE_CHANGE.includes(answer.status));
  return answer;
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || form.hasAttribute("data-navigate")) return;
  event.preventDefault();
  if (form.matches("[aria-busy], [data-done]")) return;
  const row = form.popover ? null : rowOf(form);
  form.setAttribute("aria-busy", "true");
  row?.setAttribute("data-acted", "");
  const answer = await send(form, event.submitter, row);
  if (answer.location) return location.assign(answer.location);
  form.removeAttribute("aria-busy");
  form.dispatchEvent(new CustomEvent("rtq:answer", { bubbles: true, detail: answer }));
  form.elements.seen.value += "+"; // This request has its answer, so the next is a new one.
  if (answer.ok) {
    form.reset();
    if (form.popover) form.hidePopover();
    if (row) form.setAttribute("data-done", "");
  }
  const signed = answer.ok && row ? `${answer.message} Done by ${answer.by}.` : answer.message;
  say(form.matches(":popover-open") ? form : row, signed, answer.ok ? "good" : "bad");
  setTimeout(() => row?.removeAttribute("data-acted"), (answer.ok ? 1 : 3) * SHOWN_MS);
  refresh({ force: true });
});

// The second click of a double click may land on a button that the first has uncovered.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("main :is(button, .button)")) event.preventDefault();
});

// A page that comes back from the browser's cache would still be sending its form.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

addEventListener("change", ({ target }) => {
  if (!target.matches("[data-pick-all]")) return;
  for (const box of document.querySelectorAll(".pick input")) box.checked = target.checked;
});
