// Changing a page into a newer one in place. Elements that stay are the same elements, so they keep
// their scroll, focus, selection and typed text.

"use strict";

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-keep")) {
    morphAttributes(old, fresh);
    morphChildren(old, fresh);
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

function morphChildren(old, fresh) {
  const unpaired = Map.groupBy(old.childNodes, identity);
  const wanted = [...fresh.childNodes].map((child) => {
    const twin = unpaired.get(identity(child))?.shift();
    if (twin) morph(twin, child);
    return twin ?? child;
  });
  for (const nodes of unpaired.values()) nodes.forEach((node) => node.remove());

  // To move a node is to lose its focus, so the others move around the one that has it.
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}
