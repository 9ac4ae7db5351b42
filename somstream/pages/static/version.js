// The parts of the page that change only with the version being served.

import { Board } from "./board.js";
import { AMBER, BLUE, HEAT, RELIEF, TEAL, classColor, relief } from "./colors.js";
import { byId, element, fill, painted } from "./dom.js";
import { extent, whole } from "./numbers.js";
import { drawPlanes, planesNote } from "./planes.js";
import { explainUnits } from "./tip.js";

const MAX_CLASSES_IN_KEY = 12;

const entry = (color, text) => element("span", "", painted("swatch", color), text);

export const byClass = (map) => (unit) => classColor(map.labels?.[unit] ?? -1);

export function drawHits(canvas, map, hits) {
  const most = extent(hits)[1] || 1;
  const board = new Board(canvas, map).paint(
    (unit) => HEAT.shades[Math.round(255 * Math.sqrt(hits[unit] / most))],
  );
  explainUnits(canvas, board);
}

function classKey(map) {
  const most = MAX_CLASSES_IN_KEY;
  const entries = map.classes.slice(0, most).map((name, index) => entry(classColor(index), name));
  const others = map.classes.length - most;
  return others > 0 ? [...entries, element("span", "", `and ${whole(others)} more`)] : entries;
}

/** The large picture's title, note and key. */
function heroTexts(map) {
  if (map.filters) {
    const waves = !Array.isArray(map.filters[0][0][0]);
    const vectors = waves ? [entry(TEAL, "first basis vector"), entry(BLUE, "second")] : [];
    return [
      "Filters",
      "each module's subspace",
      [...vectors.slice(0, map.filters[0].length), entry(AMBER, "latest winners")],
    ];
  }
  if (!map.heights) {
    const axes = map.columns > 2 ? "their two main axes" : map.axes.filter(Boolean).join(" and ");
    return ["Prototypes", `on ${axes}; × marks the latest samples`, classKey(map)];
  }
  const ramp = [
    element("span", "", "alike"),
    painted("ramp", RELIEF.gradient),
    element("span", "", "far apart"),
  ];
  return ["U-matrix", "ridges part clusters", [...ramp, entry(AMBER, "path of the latest winners")]];
}

export function showVersion(map) {
  const [title, note, key] = heroTexts(map);
  byId("hero-title").textContent = title;
  byId("hero-note").textContent = note;
  fill(byId("hero-key"), key);
  fill(byId("labels-key"), classKey(map));
  const labelled = Boolean(map.shape && map.labels);
  const cards = {
    relief: map.filters,
    labels: labelled,
    classes: !map.shape,
    lately: map.shape && !labelled && !map.filters,
    planes: map.planes.length,
  };
  for (const [name, shown] of Object.entries(cards)) byId(`${name}-card`).hidden = !shown;

  drawHits(byId("hits"), map, map.hits);
  if (cards.relief) explainUnits(byId("relief"), new Board(byId("relief"), map).paint(relief(map)));
  if (cards.labels) explainUnits(byId("labels"), new Board(byId("labels"), map).paint(byClass(map)));
  byId("planes-note").textContent = planesNote(map);
  drawPlanes(byId("planes"), map);
}
