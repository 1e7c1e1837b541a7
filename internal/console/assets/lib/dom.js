// Builds elements, and brings the document in line with them. Strings only ever become text nodes or attribute values.

const handlers = ['onclick', 'oninput', 'onchange', 'onsubmit', 'onkeydown', 'onpointermove', 'onpointerleave', 'onblur'];

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const toNode = (child) => (child instanceof Node ? child : document.createTextNode(child));

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (handlers.includes(name)) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : value);
  }
  for (const child of present(children)) element.append(toNode(child));
  return element;
}

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) => fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// patch gives parent new children. It keeps the nodes that are there if it can, and with them focus, selection, scrolling
// and what has been typed. An element with a data-key is matched with its like wherever that has moved.
export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, present(children).map(toNode));
  if (focused === document.activeElement || focused === document.body) return;
  (focused.isConnected ? focused : parent.closest('main'))?.focus({ preventScroll: true });
}

// Without a key, a node is matched by its tag and first class, so that a notice which comes or goes disturbs no other.
const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ''}`;

function patchChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, kindOf);
  const next = wanted.map((node) => {
    const old = spare.get(kindOf(node))?.shift();
    return old ? patchNode(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let at = parent.firstChild;
  for (const node of next) {
    if (node === at) at = at.nextSibling;
    else parent.insertBefore(node, at);
  }
}

function patchNode(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  // A control follows its data-state, which is from the address, only when that changes.
  const restated = old.dataset.state !== node.dataset.state;
  const { value, checked } = node;
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const attribute of node.attributes) {
    if (old.getAttribute(attribute.name) !== attribute.value) old.setAttribute(attribute.name, attribute.value);
  }
  for (const name of handlers) old[name] = node[name];
  patchChildren(old, [...node.childNodes]);
  if (restated && !old.typing) Object.assign(old, { value, checked });
  return old;
}
