// A small picture of the map for each feature.

import { Board, bounds } from "./board.js";
import { PLANE } from "./colors.js";
import { element, fill, setText } from "./dom.js";
import { figure, whole } from "./numbers.js";
import { explainUnits } from "./tip.js";

export const planesNote = (map) =>
  `low is dark, high is bright${map.planes.length < map.dim ? `; ${map.planes.length} of ${whole(map.dim)} features` : ""}`;

const blank = () =>
  element(
    "figure",
    "",
    element("figcaption", ""),
    element("canvas", ""),
    element("div", "range"),
    element("div", "state"),
  );

/** The figures are used again for the next version, so that a tip on one stays open. */
export function drawPlanes(node, map) {
  const [across, down] = bounds(map);
  node.style.setProperty(
    "--aspect",
    map.cell === "dot" ? 1.2 : Math.min(Math.max(across.size / down.size, 0.7), 4),
  );
  while (node.children.length > map.planes.length) node.lastChild.remove();
  while (node.children.length < map.planes.length) node.append(blank());
  map.planes.forEach(({ name, low, high, words }, index) => {
    const [caption, , range] = node.children[index].children;
    setText(caption, name);
    fill(
      range,
      [low, high].map((value) => element("span", "", words ? words[value] : figure(value, high - low))),
    );
  });
  map.planes.forEach(({ shades }, index) => {
    const canvas = node.children[index].querySelector("canvas");
    explainUnits(
      canvas,
      new Board(canvas, map).paint((unit) => PLANE.shades[shades[unit]]),
    );
  });
}
