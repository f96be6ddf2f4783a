// Keyboard shortcuts. layout.html lists them.

let lastKey = "";

function focusRow(offset) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : at + offset]?.focus();
}

const SHORTCUTS = {
  "/": () => byId("finder").focus(),
  "?": () => byId("keys").togglePopover(),
  j: () => focusRow(1),
  k: () => focusRow(-1),
};

// A dialog is a popover, so that it opens without this script. But Tab would leave a popover.
function tabWithin(dialog, event) {
  const stops = [...dialog.querySelectorAll("a, button, input, select, textarea")];
  const shown = stops.filter((stop) => stop.checkVisibility());
  const at = shown.indexOf(document.activeElement);
  event.preventDefault();
  shown.at(event.shiftKey ? Math.max(at, 0) - 1 : (at + 1) % shown.length).focus();
}

addEventListener("keydown", (event) => {
  const dialog = document.querySelector("form:popover-open");
  if (dialog) return event.key === "Tab" && tabWithin(dialog, event);
  const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !byId("page")) return;
  const sections = [...document.querySelectorAll("[data-key]")];
  const section = lastKey === "g" && sections.find((link) => link.dataset.key === event.key);
  lastKey = event.key;
  if (section) {
    section.click();
  } else if (Object.hasOwn(SHORTCUTS, event.key)) {
    event.preventDefault();
    SHORTCUTS[event.key]();
  }
});
