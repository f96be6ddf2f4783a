// A finger does not hover, so it cannot hold a row still before it lands. A tap on a form that has
// only just appeared or moved was probably aimed at what was there before.

const REACTION_MS = 700;

const arrivals = new WeakMap();
let isTouching = false;

// Where a form is on the page, and what it does.
const placeOf = (form) =>
  `${Math.round(form.getBoundingClientRect().top + scrollY)} ${form.getAttribute("action")}`;

// Call `change`, and note each form that it adds or moves.
function watchingForms(change) {
  const before = new Map([...document.forms].map((form) => [form, placeOf(form)]));
  change();
  for (const form of document.forms) {
    if (before.get(form) !== placeOf(form)) arrivals.set(form, performance.now());
  }
}

function wasTappedTooSoon(form) {
  return isTouching && performance.now() - arrivals.get(form) < REACTION_MS;
}

addEventListener("pointerdown", ({ pointerType }) => (isTouching = pointerType === "touch"));
