// Building the page. Strings become text nodes, never markup, so users' text stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function painted(className, background) {
  const node = element("i", className);
  node.style.background = background;
  return node;
}

/** Replace a node's children only if they differ, so that selections and focus outlast a poll. */
export function fill(node, children) {
  const old = node.childNodes;
  if (children.length !== old.length || children.some((child, i) => !child.isEqualNode(old[i]))) {
    node.replaceChildren(...children);
  }
}

/** A cleared drawing context in CSS pixels, and its size. */
export function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.lineJoin = pen.lineCap = "round";
  pen.font = "11px system-ui, sans-serif";
  return { pen, width, height };
}
