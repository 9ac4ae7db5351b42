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

/** Replace a node's children only if they differ, so that a selection outlasts a poll. */
export function fill(node, children) {
  const old = node.childNodes;
  if (children.length !== old.length || children.some((child, i) => !child.isEqualNode(old[i]))) {
    node.replaceChildren(...children);
  }
}

/** Give a node these children. The one with the focus is never moved, since that would take the focus away. */
export function arrange(node, children) {
  const wanted = new Set(children);
  for (const old of [...node.children]) if (!wanted.has(old)) old.remove();
  const focused = children.findIndex((child) => child.contains(document.activeElement));
  if (children.every((child, i) => child === node.children[i])) return;
  if (focused < 0) return node.replaceChildren(...children);
  node.prepend(...children.slice(0, focused));
  node.append(...children.slice(focused + 1));
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function button(text, onclick) {
  return Object.assign(element("button", "", text), { type: "button", onclick });
}

/** Each cell knows its heading, which a narrow screen shows beside it. A column with no text is left out. */
export function table(headings, rows) {
  const used = [...headings.keys()].filter((column) => rows.some((row) => row[column] !== ""));
  const cell = (row, column) => {
    const node = element("td", "", element("span", "", ...[row[column]].flat()));
    node.dataset.heading = headings[column];
    return node;
  };
  const head = element("tr", "", ...used.map((column) => element("th", "", headings[column])));
  const body = rows.map((row) => element("tr", "", ...used.map((column) => cell(row, column))));
  return element("table", "", element("thead", "", head), element("tbody", "", ...body));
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
