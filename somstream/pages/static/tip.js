// What is known of one unit, which is chosen by pointer, by touch or by the arrow keys.

import { byId, element, fill } from "./dom.js";
import { counted, figure, whole } from "./numbers.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const boards = new WeakMap();
let chosen = null;

function facts(map, unit) {
  const label = map.classes[map.labels?.[unit]];
  const values = map.planes.map(({ name, low, high, shades, words }) => {
    const value = low + ((high - low) * shades[unit]) / 255;
    return [name, words ? words[Math.round(value)] : `≈ ${figure(value, high - low)}`];
  });
  const others = map.planes.length && map.dim - map.planes.length;
  return [
    ["code", String(unit)],
    ...(label === undefined ? [] : [["label", label]]),
    ["hits", whole(map.hits[unit])],
    ...values,
    ...(others > 0 ? [["not shown", counted(others, "feature")]] : []),
  ];
}

function choose(canvas, unit) {
  const [tip, board] = [byId("tip"), boards.get(canvas)];
  chosen = board?.spots[unit] ? { canvas, unit } : null;
  tip.hidden = !chosen;
  if (!chosen) return;
  const cells = facts(board.map, unit).flatMap(([name, value]) => [
    element("small", "", name),
    element("span", "", value),
  ]);
  fill(tip, cells);
  const { left, top } = canvas.getBoundingClientRect();
  const [x, y] = [left + board.spots[unit][0], top + board.spots[unit][1]];
  const fitsRight = x + tip.offsetWidth + 24 < innerWidth;
  tip.style.left = `${fitsRight ? x + 16 : Math.max(x - tip.offsetWidth - 16, 4)}px`;
  tip.style.top = `${Math.max(Math.min(y + 16, innerHeight - tip.offsetHeight - 8), 4)}px`;
}

export const hideTip = () => choose(null, -1);

/** The nearest unit that lies that way, or this one at the edge. */
function neighbor(spots, unit, [dx, dy]) {
  const costs = spots.map(([x, y]) => {
    const [along, across] = [
      (x - spots[unit][0]) * dx + (y - spots[unit][1]) * dy,
      (x - spots[unit][0]) * dy + (y - spots[unit][1]) * dx,
    ];
    return along > 0.01 ? along + 2 * Math.abs(across) : Infinity;
  });
  return costs.reduce((best, cost, other) => (cost < costs[best] ? other : best), unit);
}

/** Call it after each drawing, so that a tip which is open follows the version. */
export function explainUnits(canvas, board) {
  boards.set(canvas, board);
  canvas.onpointermove = canvas.onpointerdown = (event) =>
    choose(canvas, board.unitAt(event.offsetX, event.offsetY));
  canvas.onpointerleave = (event) => event.pointerType === "mouse" && hideTip();
  canvas.onfocus = () => canvas.matches(":focus-visible") && choose(canvas, 0);
  canvas.onblur = () => chosen?.canvas === canvas && hideTip();
  canvas.onkeydown = (event) => {
    if (event.key === "Escape") hideTip();
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    choose(canvas, chosen?.canvas === canvas ? neighbor(board.spots, chosen.unit, ARROWS[event.key]) : 0);
  };
  if (chosen?.canvas !== canvas) return;
  choose(canvas, chosen.unit);
}

addEventListener("pointerdown", (event) => boards.has(event.target) || hideTip());
addEventListener("scroll", () => chosen && choose(chosen.canvas, chosen.unit));
