// Making elements and keeping them up to date. Strings only ever become text nodes and attribute values.

const SVG_TAGS = new Set(["svg", "g", "path", "use"]);

export const byId = (id) => document.getElementById(id);

/** `vars` sets CSS variables. An attribute or a child that is null, undefined or false is left out. */
export function h(tag, { vars = {}, ...attributes } = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) element.setAttribute(name, value);
  }
  for (const [name, value] of Object.entries(vars)) element.style.setProperty(`--${name}`, value);
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

export const classes = (...names) => names.filter(Boolean).join(" ");
export const icon = (name, extra) =>
  h("svg", { class: classes("icon", extra), "aria-hidden": "true" }, h("use", { href: `#i-${name}` }));
/** A state, told by a shape and by words as well as by its colour. */
export const mark = (tone, shape, ...words) => h("span", { class: classes("mark", tone) }, icon(shape), words);

/** Change as little as it takes, so that focus, scrolling and selected text survive an update. */
export function patch(parent, ...children) {
  reconcile(parent, [...h("div", {}, children).childNodes]);
}

function reconcile(parent, wanted) {
  const keyOf = (node) => node.dataset?.key;
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const node of [...parent.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(node))) keyed.set(keyOf(node), node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : next && !keyOf(next) && next.nodeName === node.nodeName && next;
    if (old) update(old, node);
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old || node, next);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

function update(old, node) {
  if (old.isEqualNode(node)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value; // The page's policy forbids setting the attribute.
    else old.setAttribute(name, value);
  }
  reconcile(old, [...node.childNodes]);
}
