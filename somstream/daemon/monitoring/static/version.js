// The parts of the page that change only with the version being served.

import { Board, bounds } from "./board.js";
import { AMBER, BLUE, HEAT, PLANE, RELIEF, TEAL, classColor } from "./colors.js";
import { byId, element, fill, painted } from "./dom.js";
import { extent, figure, whole } from "./numbers.js";
import { explainUnits } from "./tip.js";

const MAX_CLASSES_IN_KEY = 12;

const entry = (color, text) => element("span", "clip", painted("swatch", color), text);

// The power keeps one high ridge from darkening all the rest.
export const relief = (map) => (unit) =>
  RELIEF.shades[Math.round(255 * (map.heights.shades[unit] / 255) ** 0.7)];
export const byClass = (map) => (unit) => classColor(map.labels?.[unit] ?? -1);

export function drawHits(canvas, map, hits) {
  const most = extent(hits)[1] || 1;
  const board = new Board(canvas, map).paint(
    (unit) => HEAT.shades[Math.round(255 * Math.sqrt(hits[unit] / most))],
  );
  explainUnits(canvas, board);
}

function classKey(map, most) {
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
    return ["Prototypes", `on ${axes}; × marks the latest samples`, classKey(map, MAX_CLASSES_IN_KEY)];
  }
  const ramp = [
    element("span", "", "alike"),
    painted("ramp", RELIEF.gradient),
    element("span", "", "far apart"),
  ];
  return ["U-matrix", "ridges part clusters", [...ramp, entry(AMBER, "path of the latest winners")]];
}

function drawPlanes(map) {
  const [across, down] = bounds(map);
  const aspect = map.cell === "dot" ? 1.2 : Math.min(Math.max(across.size / down.size, 0.7), 4);
  const figures = map.planes.map(({ name, low, high, words }) => {
    const ends = [low, high].map((value) =>
      words ? element("span", "clip", words[value]) : element("span", "", figure(value, high - low)),
    );
    const caption = Object.assign(element("figcaption", "clip", name), { title: name });
    return element(
      "figure",
      "",
      caption,
      element("canvas", ""),
      element("div", "range", ...ends),
      element("div", "state clip"),
    );
  });
  const planes = byId("planes");
  planes.style.setProperty("--aspect", aspect);
  planes.classList.toggle("few", figures.length < 6);
  planes.replaceChildren(...figures);
  byId("planes-note").textContent =
    map.planes.length < map.dim
      ? `the ${map.planes.length} of ${whole(map.dim)} that vary most`
      : "low is dark, high is bright";
  planes.querySelectorAll("canvas").forEach((canvas, index) => {
    explainUnits(
      canvas,
      new Board(canvas, map).paint((unit) => PLANE.shades[map.planes[index].shades[unit]]),
    );
  });
}

export function showVersion(map) {
  const [title, note, key] = heroTexts(map);
  byId("hero-title").textContent = title;
  byId("hero-note").textContent = note;
  fill(byId("hero-key"), key);
  fill(byId("labels-key"), classKey(map, 4));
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
  drawPlanes(map);
}
