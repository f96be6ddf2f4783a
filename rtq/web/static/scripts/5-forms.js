// Sending a change without leaving the page. If it is refused, what was typed is still there.

const TOAST_MS = 5000;
let toastTimer = 0;

function toast(words, tone) {
  const element = byId("toast");
  element.hidePopover(); // Shown anew, it lies above an open dialog.
  element.showPopover();
  Object.assign(element, { textContent: words, className: `toast ${tone}` });
  element.onclick = () => element.hidePopover();
  clearTimeout(toastTimer);
  toastTimer = setTimeout(element.onclick, tone === "bad" ? 3 * TOAST_MS : TOAST_MS);
}

async function send(form, button) {
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, button));
  try {
    const headers = { Accept: "application/json" };
    const response = await fetch(url, { method: "POST", body, headers, redirect: "error" });
    return { ok: response.ok, ...(await response.json()) };
  } catch {
    return { ok: false, message: "The console did not answer, so this may not have been done." };
  }
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || form.hasAttribute("data-navigate")) return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  const answer = await send(form, event.submitter);
  form.removeAttribute("aria-busy");
  if (answer.location) return location.assign(answer.location);
  if (answer.ok) {
    form.reset();
    if (form.popover) form.hidePopover();
  }
  toast(answer.message, answer.ok ? "good" : "bad");
  refresh({ force: true });
});

addEventListener("change", ({ target }) => {
  if (!target.matches("[data-pick-all]")) return;
  for (const box of document.querySelectorAll(".pick input")) box.checked = target.checked;
});
