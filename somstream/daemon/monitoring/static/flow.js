// The parts of the page that change as samples flow.

import { Board } from "./board.js";
import { drawNovelty, drawTrend } from "./charts.js";
import { BLUE, EMPTY, RED, TEAL, classColor } from "./colors.js";
import { byId, element, fill, painted } from "./dom.js";
import { compact, extent, figure, percent, whole } from "./numbers.js";
import { explainUnits } from "./tip.js";
import { byClass, drawHits, relief } from "./version.js";

const MAX_CLASS_BARS = 10;
const WARNING_SHARE = 0.1; // of novel samples or missing values
const ODD_RESIDUAL_FACTOR = 3; // times the median feature's residual

export function showChips(model, map) {
  const lattice =
    map?.shape && `${map.shape.join(" × ")}${map.cell === "hex" ? " hex" : ""}${map.wrap ? ", wrapped" : ""}`;
  const chips = [
    [model?.kind.toUpperCase(), "good"],
    [lattice, ""],
    [map && `${whole(map.dim)} feature${map.dim > 1 ? "s" : ""}`, ""],
    [model?.version && `version ${model.version}`, ""],
    [model?.pinned && "pinned", "good"],
    [model?.stats.drifting && "drifting", "warn"],
  ];
  fill(
    byId("chips"),
    chips.filter(([text]) => text).map(([text, tone]) => element("span", `chip ${tone}`, text)),
  );
}

function showTiles({ seen, answered, stats }, rates) {
  const count = (value) => (value < 1e6 ? whole(value) : compact(value));
  const pace = (rate) => (rate ? `${compact(rate)}/s` : "");
  const live = stats.live_accuracy === null ? "" : `live ${percent(stats.live_accuracy)}`;
  const tiles = [
    ["Learned", seen, count, pace(rates.seen)],
    ["Answered", answered, count, pace(rates.answered)],
    ["Accuracy", stats.accuracy, percent, live],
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
    return [element("span", "clip", map.classes[index]), bar, element("small", "", compact(counts[index]))];
  });
  fill(byId("classes"), rows.flat());
}

/** Under each plane: whether its sensor is dead, stuck, or the one that makes samples novel. */
function showFeatures({ features, stats }, residuals = []) {
  const usual = residuals.toSorted((a, b) => a - b)[(residuals.length - 1) >> 1];
  features.forEach(({ missing, stuck, relevance }, index) => {
    const odd =
      stats.novel_ratio > WARNING_SHARE &&
      residuals[index] > ODD_RESIDUAL_FACTOR * usual &&
      residuals[index] === extent(residuals)[1];
    const trouble =
      (missing > WARNING_SHARE && `${percent(missing)} missing`) ||
      (stuck && "stuck at one value") ||
      (odd && "furthest off the map");
    const node = byId("planes").children[index];
    node.classList.toggle("warn", Boolean(trouble));
    node.lastChild.textContent = trouble || (relevance === null ? "" : `relevance ${percent(relevance)}`);
  });
}

export function showFlow(model, map, rates) {
  const { trend, recent = { codes: [], novelty: [] } } = model;
  showTiles(model, rates);
  drawHero(map, recent);
  showClasses(map, model.class_counts ?? []);
  showFeatures(model, recent.residuals);
  if (!byId("lately-card").hidden) {
    const hits = map.hits.map(() => 0);
    for (const code of recent.codes) if (code >= 0) hits[code]++;
    drawHits(byId("lately"), map, hits);
  }
  const scored = recent.novelty.some((value) => value !== null);
  byId("novelty-note").textContent = scored
    ? `the latest ${recent.codes.length}; over 1 is novel`
    : "needs more samples";
  drawNovelty(byId("novelty"), recent.novelty);
  byId("accuracy-card").hidden = model.stats.accuracy === null;
  drawTrend(byId("error"), trend.time, trend.quantization_error, BLUE, figure, 0);
  drawTrend(byId("share"), trend.time, trend.novel_ratio, RED, percent, 0.05);
  drawTrend(byId("accuracy"), trend.time, trend.accuracy, TEAL, percent, 1);
}
