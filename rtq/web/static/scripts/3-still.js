// A press must reach the button that the person aimed at, however the page changes meanwhile.

// A row stays still this long after the pointer has left it, or a finger has been lifted.
const LINGER_MS = 1500;
const SETTLING_MS = 1000;
const AWAY_MS = 60_000;

const aim = { row: null, until: 0, activeAt: 0 };

// The row around an element, if that row has something to press.
function rowOf(element) {
  const row = element?.closest?.("main :is(tr, .items > li, .notice, .heading > *)");
  return row?.querySelector("button, .button, input, [data-row]") ? row : null;
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// The rows that must not move. A finger does not hover, so it may be aimed at any row in view.
function stillRows() {
  const aimed = performance.now() < aim.until ? aim.row : null;
  const focused = rowOf(document.querySelector(":focus-visible"));
  const tappable = matchMedia("(pointer: coarse)").matches
    ? [...document.querySelectorAll(":is(.request, .notices > *):has(form)")].filter(isOnScreen)
    : [];
  return [aimed, focused, ...tappable].filter((row) => row?.isConnected);
}

// While someone is at the page, a question in view keeps its place even once it is answered.
// Otherwise the next one's buttons would slide to where its own were.
function answeredInView(fresh) {
  if (performance.now() - aim.activeAt > AWAY_MS) return [];
  const inView = [...document.querySelectorAll(".request:has(form)")].filter(isOnScreen);
  return inView.filter((row) => !fresh.getElementById(row.id));
}

// Call `change`. A button that it adds or moves takes no press for a moment, because a press that
// is on its way was meant for what was there before.
function settlingButtons(change) {
  const buttons = () => [...document.querySelectorAll("form[method=post]:not([popover]) button")];
  const placeOf = (button) => `${Math.round(button.getBoundingClientRect().top)} ${button.textContent}`;
  const before = new Map(buttons().map((button) => [button, placeOf(button)]));
  change();
  for (const button of buttons().filter((button) => before.get(button) !== placeOf(button))) {
    button.animate({ opacity: [0.5, 0.8], pointerEvents: ["none", "none"] }, SETTLING_MS);
  }
}

addEventListener("pointerover", ({ target }) => {
  if (rowOf(target)) Object.assign(aim, { row: rowOf(target), until: Infinity });
});

addEventListener("pointerout", () => {
  aim.until = Math.min(aim.until, performance.now() + LINGER_MS);
});

for (const type of ["pointermove", "wheel", "keydown"]) {
  addEventListener(type, () => (aim.activeAt = performance.now()));
}
