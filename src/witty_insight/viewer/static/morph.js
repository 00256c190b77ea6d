// Changes elements in place to match fresh HTML, so that the reader's focus, selection and open folds stay.
const READERS = new Set(["open", "aria-pressed"]);

export function parsed(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

// A step's number can change, so that id does not say which element it is.
const keyOf = (node) => `${node.nodeName} ${node.matches?.(".step") ? "" : (node.getAttribute?.("id") ?? "")}`;

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-kept") && !old.isEqualNode(fresh)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (READERS.has(name) || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    morphChildren(old, fresh);
  }
  return old;
}

export function morphChildren(old, fresh) {
  const unused = Map.groupBy([...old.childNodes].reverse(), keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const same = unused.get(keyOf(node))?.pop();
    return same ? morph(same, node) : node;
  });
  arrange(old, wanted);
}

// An element that is moved loses the focus, so those that are in order already stay where they are.
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}
