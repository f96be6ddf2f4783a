// Changing a page into a newer one in place. Elements that stay are the same elements, so they keep
// their scroll, focus, selection and typed text.

"use strict";

const FOLLOWING = Node.DOCUMENT_POSITION_FOLLOWING;

// The rows in `kept` stay as they are, even if `fresh` lacks them. Those in `still` are kept too,
// and nothing above them or beside them changes, so that they do not move on the screen.
function morph(old, fresh, rows = { kept: [], still: [] }) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-keep") && !rows.kept.includes(old)) {
    morphAttributes(old, fresh);
    morphChildren(old, fresh, rows);
  }
}

function morphAttributes(old, fresh) {
  // These tell what the person has unfolded, or is sending.
  const isOurs = (name) => name !== "open" && name !== "aria-busy";
  for (const name of old.getAttributeNames().filter(isOurs)) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const name of fresh.getAttributeNames().filter(isOurs)) {
    const value = fresh.getAttribute(name);
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// Nodes are paired by tag and id, and those that have no id, in order. (A form's `id` property
// would be its field of that name.)
function identity(node) {
  return `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;
}

function morphChildren(old, fresh, rows) {
  const holds = (node, some) => some.some((row) => node.contains(row));
  const children = [...old.childNodes];
  const lastStill = children.findLastIndex((child) => holds(child, rows.still));
  const isSideBySide = lastStill >= 0 && old.matches(".columns");
  const fixed = new Set(isSideBySide ? children : children.slice(0, lastStill + 1));
  // A heading keeps its height, and says what state the page's subject is in.
  const mayChange = (node) =>
    !fixed.has(node) || holds(node, rows.still) || node.parentElement.matches(".heading") ||
    node.matches?.(".heading");

  const unpaired = Map.groupBy(children, identity);
  const wanted = [...fresh.childNodes].map((child) => {
    const twin = unpaired.get(identity(child))?.shift();
    if (twin && mayChange(twin)) morph(twin, child, rows);
    return twin ?? child;
  });
  const stayers = new Set();
  for (const node of [...unpaired.values()].flat()) {
    if (fixed.has(node) || holds(node, rows.kept)) stayers.add(node);
    else node.remove();
  }
  if (isSideBySide) return;

  // An element that is moved loses its focus and its scroll, so text and new nodes move around it.
  let next = lastStill < 0 ? old.firstChild : children[lastStill].nextSibling;
  for (const node of wanted.filter((node) => !fixed.has(node))) {
    while (stayers.has(next)) next = next.nextSibling;
    const isAhead = node.parentNode === old && next && next.compareDocumentPosition(node) & FOLLOWING;
    const stays = node === next || (isAhead && node.nodeType === Node.ELEMENT_NODE);
    if (stays || node.contains(document.activeElement)) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}
