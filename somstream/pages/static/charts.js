// Values along a time or row axis, drawn by uPlot.

import { themed } from "./colors.js";
import { clock, figure, whole } from "./numbers.js";

const FONT = "11px system-ui, sans-serif";
const DAY = 86_400;
const charts = new Set();

/** The time of day at each tick, with the date where that changes. */
function timeLabels(zone) {
  const text = clock(zone);
  return (_, ticks, __, ___, step) => {
    const parts = ticks.map((tick) => text(tick).split(" "));
    return parts.map(([date, time], i) => {
      if (step >= DAY) return date;
      const shown = step < 60 ? time : time.slice(0, 5);
      return date === parts[i - 1]?.[0] ? shown : `${shown}\n${date}`;
    });
  };
}

function rangeOf(low, high, atLeast, words) {
  if (words?.length) return [-0.5, words.length - 0.5];
  if (atLeast) return [Math.min(low ?? 0, atLeast[0]), Math.max(1.05 * (high ?? 0), atLeast[1]) || 1];
  if (low === null) return [0, 1];
  const margin = (high - low) * 0.12 || Math.abs(low) * 0.01 || 1;
  return [low - margin, high + margin];
}

export class Chart {
  #plot;
  #node;

  /**
   * It fills `node`. `atLeast` is a range that the scale always has, and `limit` a value to draw a line at.
   * `behind` is called with the plot before the values are drawn, and `onZoom` with a range that is chosen.
   */
  constructor(
    node,
    { color, isTime, zone, atLeast, limit, words, format, behind, onZoom, onPoint, axes = "xy" },
  ) {
    const [stroke, grid] = [themed("dim"), { stroke: themed("line"), width: 1 }];
    const axis = { stroke, grid, font: FONT, ticks: { show: false }, gap: 4 };
    const yLabels = (_, ticks) =>
      ticks.map((tick) => words?.[tick]?.slice(0, 10) ?? (format ?? figure)(tick, ticks[1] - ticks[0]));
    const series = { stroke: color, width: 1, points: { size: 3, fill: color, space: 12 } };
    const options = {
      width: 0,
      height: 0,
      legend: { show: false },
      padding: [6, 30, axes.includes("x") ? 0 : 4, 0],
      tzDate: zone && ((seconds) => uPlot.tzDate(new Date(seconds * 1000), zone)),
      cursor: { y: false, points: { show: false }, drag: { x: Boolean(onZoom), setScale: false } },
      scales: {
        x: { time: Boolean(isTime) },
        y: { range: (_, low, high) => rangeOf(low, high, atLeast, words) },
      },
      series: [{}, series, { ...series, points: { show: false } }],
      bands: [{ series: [2, 1], fill: color }],
      axes: [
        {
          ...axis,
          space: 90,
          size: axes.includes("x") ? (isTime ? 32 : 20) : 0,
          incrs: isTime
            ? undefined
            : [...Array(36).keys()].map((i) => [1, 2, 5][i % 3] * 10 ** Math.floor(i / 3)),
          values: !axes.includes("x") ? () => [] : isTime ? timeLabels(zone) : (_, ticks) => ticks.map(whole),
        },
        {
          ...axis,
          space: 22,
          size: format || atLeast ? 44 : 66,
          grid: axes.includes("y") ? grid : { show: false },
          splits: words?.length && words.length <= 5 ? () => [...words.keys()] : undefined,
          values: axes.includes("y") ? yLabels : () => [],
        },
      ],
      hooks: {
        drawClear: [(plot) => behind?.(plot)],
        draw: [(plot) => limit === undefined || drawLimit(plot, limit)],
        setCursor: [(plot) => onPoint?.(...plot.data.map((own) => own[plot.cursor.idx]))],
        setSelect: [(plot) => this.#zoomToSelection(plot, onZoom)],
      },
    };
    if (!zone) delete options.tzDate;
    [this.#plot, this.#node] = [new uPlot(options, [[], [], []], node), node];
    new ResizeObserver(() => this.fit()).observe(node);
    charts.add(this);
  }

  #zoomToSelection(plot, onZoom) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0, height: 0 }, false);
    if (width > 3) onZoom([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
  }

  fit() {
    const { clientWidth: width, clientHeight: height } = this.#node;
    if (width && height) this.#plot.setSize({ width, height });
  }

  /** With `highs`, each place has a range of values. */
  show(places, values, highs = values.map(() => null)) {
    this.#plot.setData([places, values, highs]);
    if (places.length === 1) this.zoom([places[0] - 5, places[0] + 5]);
  }

  /** Counted back from the last. */
  showLatest(values) {
    this.show(
      values.map((_, i) => i + 1 - values.length),
      values,
    );
  }

  zoom([min, max]) {
    this.#plot.setScale("x", { min, max });
  }
}

export const fitAllCharts = () => charts.forEach((chart) => chart.fit());

function drawLimit({ ctx, bbox, valToPos }, limit) {
  ctx.fillStyle = themed("amber");
  const [y, dash] = [Math.round(valToPos(limit, "y", true)), 4 * devicePixelRatio];
  for (let x = 0; x < bbox.width - dash; x += 2 * dash)
    ctx.fillRect(bbox.left + x, y, dash, devicePixelRatio);
}

/** Color a stretch of the x axis, between two shares of the height. A brief one stays visible. */
export function shade({ ctx, bbox, valToPos }, [from, to], color, [top, bottom] = [0, 1], least = 0) {
  const [start, stop] = [from, to].map((x) => Math.round(valToPos(x, "x", true)));
  const extra = Math.max(least * devicePixelRatio - (stop - start), 0) / 2;
  const [left, right] = [Math.max(start - extra, bbox.left), Math.min(stop + extra, bbox.left + bbox.width)];
  if (right <= left) return null;
  ctx.fillStyle = color;
  ctx.fillRect(left, bbox.top + top * bbox.height, right - left, (bottom - top) * bbox.height);
  return [left, right];
}
