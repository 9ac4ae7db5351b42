// The parts of the page that change as samples flow.

import { Board } from "./board.js";
import { Chart } from "./charts.js";
import { BLUE, EMPTY, RED, TEAL, classColor, relief } from "./colors.js";
import { byId, element, fill, painted, setText } from "./dom.js";
import { compact, figure, percent, whole } from "./numbers.js";
import { suspicion } from "./story.js";
import { explainUnits } from "./tip.js";
import { byClass, drawHits } from "./version.js";

const MAX_CLASS_BARS = 10;
const WARNING_SHARE = 0.1; // of novel samples or missing values
const HIGHEST_NOVELTY = 5; // that is drawn, so that a glitch flattens nothing

const novelty = new Chart(byId("novelty"), { color: TEAL, atLeast: [0, 2], limit: 1 });
const trends = {
  quantization_error: new Chart(byId("error"), { color: BLUE, isTime: true, atLeast: [0, 0] }),
  novel_ratio: new Chart(byId("share"), { color: RED, isTime: true, atLeast: [0, 0.05], format: percent }),
  accuracy: new Chart(byId("accuracy"), { color: TEAL, isTime: true, atLeast: [0, 1], format: percent }),
};

export function showChips(model, map) {
  const lattice =
    map?.shape && `${map.shape.join(" × ")}${map.cell === "hex" ? " hex" : ""}${map.wrap ? ", wrapped" : ""}`;
  const chips = [
    [model?.kind.toUpperCase(), "good"],
    [lattice, ""],
    [map && `${whole(map.dim)} feature${map.dim > 1 ? "s" : ""}`, ""],
    [model?.version && `version ${model.version}`, ""],
    [model?.pinned && "pinned", "good"],
  ];
  fill(
    byId("chips"),
    chips.filter(([text]) => text).map(([text, tone]) => element("span", `chip ${tone}`, text)),
  );
}

function showTiles({ seen, answered, pinned, stats }, rates) {
  const count = (value) => (value < 1e6 ? whole(value) : compact(value));
  const pace = (rate) => (rate ? `${compact(rate)}/s` : "");
  const live = stats.live_accuracy === null ? "" : `live model ${percent(stats.live_accuracy)}`;
  const tiles = [
    ["Learned", seen, count, pace(rates.seen)],
    ["Answered", answered, count, pace(rates.answered)],
    [pinned ? "Accuracy, as pinned" : "Accuracy", stats.accuracy, percent, live],
    ["Quantization error", stats.quantization_error, figure],
    ["Topographic error", stats.topographic_error, percent],
    ["Novel samples", stats.novel_ratio, percent, "", stats.novel_ratio > WARNING_SHARE],
    ["Missing values", stats.missing_ratio, percent, "", stats.missing_ratio > WARNING_SHARE],
    ["Units in use", stats.units - stats.dead_units, whole, `of ${whole(stats.units)}`],
  ];
  const tile = ([name, value, format, note = "", warn]) =>
    element(
      "div",
      "",
      element("dt", "", name),
      element("dd", warn ? "warn" : "", format(value), element("small", "", note)),
    );
  fill(byId("tiles"), tiles.filter(([, value]) => value !== null).map(tile));
}

function drawHero(map, recent) {
  const board = new Board(byId("hero"), map, Boolean(map.filters) && map.cell !== "hex");
  if (map.filters) {
    board.paint(() => EMPTY).filters(map.filters);
    board.ring(recent.codes.slice(-6));
  } else if (map.heights) {
    board.paint(relief(map)).trail(recent.codes);
  } else {
    board.paint(byClass(map)).arrivals({ points: [], ...recent });
  }
  explainUnits(byId("hero"), board);
}

function showClasses(map, counts) {
  const largest = [...counts.keys()].sort((a, b) => counts[b] - counts[a]).slice(0, MAX_CLASS_BARS);
  const rows = largest.map((index) => {
    const bar = painted("bar", classColor(index));
    bar.style.width = `${(100 * counts[index]) / (counts[largest[0]] || 1)}%`;
    return [element("span", "", map.classes[index]), bar, element("small", "", compact(counts[index]))];
  });
  const others = counts.length - largest.length;
  fill(byId("classes"), [
    ...rows.flat(),
    ...(others ? [element("small", "others", `and ${whole(others)} more`)] : []),
  ]);
}

/** Under each plane: what is wrong with its sensor, or else how much it counts. */
function showFeatures({ planes, suspects }) {
  planes.forEach(({ feature, relevance }, index) => {
    const suspect = suspects.find((each) => each.feature === feature);
    const node = byId("planes").children[index];
    node.classList.toggle("warn", Boolean(suspect));
    setText(
      node.lastChild,
      suspect ? suspicion(suspect) : relevance === null ? "" : `relevance ${percent(relevance)}`,
    );
  });
}

export function showFlow(model, map, rates) {
  const { trend, recent = { codes: [], novelty: [] } } = model;
  showTiles(model, rates);
  drawHero(map, recent);
  showClasses(map, model.class_counts ?? []);
  showFeatures(model);
  if (!byId("lately-card").hidden) {
    const hits = map.hits.map(() => 0);
    for (const code of recent.codes) if (code >= 0) hits[code]++;
    drawHits(byId("lately"), map, hits);
  }
  const scored = recent.novelty.some((value) => value !== null);
  const lack = model.recent ? "needs more samples" : "no samples since the daemon started";
  setText(byId("novelty-note"), scored ? `the latest ${recent.codes.length}; over 1 is novel` : lack);
  novelty.showLatest(recent.novelty.map((value) => value && Math.min(value, HIGHEST_NOVELTY)));
  byId("accuracy-card").hidden = model.stats.accuracy === null;
  for (const [name, chart] of Object.entries(trends)) chart.show(trend.time, trend[name]);
}
