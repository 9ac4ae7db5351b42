// A recording's sensors along one axis, with its incidents and states marked. They zoom together.

import { Chart, shade } from "./charts.js";
import { stateColor, themed } from "./colors.js";
import { element, setText } from "./dom.js";
import { whole } from "./numbers.js";

const PAUSE_STEPS = 20; // of the usual length, from which a step in time is a pause in the recording
const SELDOM_SHARE = 0.3; // of missing values, from which a sensor is one that reports seldom

const unpacked = (text, Type) =>
  text && new Type(Uint8Array.from(atob(text), (char) => char.charCodeAt(0)).buffer);

export class Traces {
  #charts = [];
  #range = null;

  /** `onZoom` is told whether only a part is shown. */
  constructor(machine, zone, timeText, onZoom) {
    const { step, times, states } = machine.traces;
    const ids = unpacked(states, Uint16Array);
    Object.assign(this, { machine, zone, onZoom, isTime: Boolean(times) });
    this.places = times ? [...unpacked(times, Float64Array)] : Array.from(ids, (_, at) => at * step);
    this.placeText = times ? timeText : (row) => `row ${whole(row)}`;
    this.usual = (times ? (machine.seconds_a_row ?? 1) : 1) * step;
    this.whole = [
      this.places[0],
      Math.max(times ? machine.end_time : machine.rows - 1, this.places[0] + this.usual),
    ];
    this.pauses = new Set(
      this.places.keys().filter((at) => this.places[at + 1] - this.places[at] > PAUSE_STEPS * this.usual),
    );
    this.stays = machine.states.list.length > 1 ? this.#stays(ids) : [];
  }

  #stays(ids) {
    const stays = [];
    ids.forEach((id, at) => {
      if (id !== ids[at - 1] || this.pauses.has(at - 1)) stays.push({ id, range: [this.places[at], 0] });
      stays.at(-1).range[1] = this.pauses.has(at)
        ? this.places[at] + this.usual
        : (this.places[at + 1] ?? this.whole[1]);
    });
    return stays.filter(({ id }) => id);
  }

  rangeOf({ start, end, start_time, end_time }) {
    return this.isTime ? [start_time, end_time ?? this.whole[1]] : [start, end ?? this.whole[1]];
  }

  /** With no range, show everything. */
  zoom(range = null) {
    this.#range = range;
    for (const chart of this.#charts) chart.zoom(range ?? this.whole);
    this.onZoom(Boolean(range));
  }

  zoomTo(incident) {
    const [from, to] = this.rangeOf(incident);
    const margin = Math.max(1.5 * (to - from), 40 * this.usual);
    this.zoom([Math.max(from - margin, this.whole[0]), Math.min(to + margin, this.whole[1])]);
  }

  #shadeUnjudged(plot) {
    const { judged_from: row, traces } = this.machine;
    const end = this.places[Math.floor(row / traces.step)] ?? this.whole[1];
    if (row) shade(plot, [this.whole[0], end], themed("unjudged"));
  }

  #add(node, options, values, highs) {
    const chart = new Chart(node, {
      isTime: this.isTime,
      zone: this.zone,
      onZoom: (range) => this.zoom(range),
      ...options,
    });
    const broken = (own, atPause) =>
      own.flatMap((value, at) => (this.pauses.has(at) ? [value, atPause(value)] : [value]));
    const [places, gap] = [broken(this.places, (place) => place + this.usual), () => null];
    let columns = [places, ...[values, highs ?? values.map(gap)].map((own) => broken(own, gap))];
    // The readings of a sensor that reports seldom would not be joined by a line.
    if (options.color && values.filter((value) => value === null).length > SELDOM_SHARE * values.length) {
      const present = columns[1].map((value) => value !== null);
      const usualGap = values.length / (present.filter(Boolean).length || 1);
      let silence = 0;
      const kept = present.map((has) =>
        has ? ((silence = 0), true) : ++silence === Math.ceil(5 * usualGap),
      );
      columns = columns.map((own) => own.filter((_, at) => kept[at]));
    }
    chart.show(...columns);
    chart.zoom(this.#range ?? this.whole);
    node.ondblclick = () => this.zoom();
    this.#charts.push(chart);
  }

  /** The incidents, by number, above the states. */
  overview() {
    const node = element("div", "plot overview");
    const rowsOf = this.stays.length ? [0, 0.55] : [0, 1];
    const behind = (plot) => {
      this.#shadeUnjudged(plot);
      for (const { id, range } of this.stays) shade(plot, range, stateColor(id), [0.65, 1]);
      const marks = this.machine.incidents.map((each) => [
        each.id,
        shade(plot, this.rangeOf(each), themed("mark"), rowsOf, 3),
      ]);
      drawNumbers(
        plot,
        marks.filter(([, sides]) => sides),
        rowsOf[1] / 2,
      );
    };
    this.#add(
      node,
      { behind, axes: "x" },
      this.places.map(() => null),
    );
    return node;
  }

  sensor({ name, words, origin, lows, highs }) {
    const [low, high] = [lows, highs].map(
      (own) =>
        own &&
        Array.from(unpacked(own, Float32Array), (value) => (Number.isNaN(value) ? null : value + origin)),
    );
    const [reading, node] = [element("small", ""), element("div", "plot")];
    Object.assign(node, { role: "img", ariaLabel: `The readings of ${name}` });
    const behind = (plot) => {
      this.#shadeUnjudged(plot);
      const { incidents } = this.machine;
      const marks = {
        "faint-mark": incidents,
        mark: incidents.filter(({ features }) => features.includes(name)),
      };
      for (const [color, own] of Object.entries(marks)) {
        const fill = themed(color);
        for (const each of own) shade(plot, this.rangeOf(each), fill, [0, 1], 5);
      }
      for (const { id, range } of this.stays) shade(plot, range, stateColor(id), [0.95, 1]);
    };
    const text = (value) => words[Math.round(value)] ?? String(Number(value.toPrecision(6)));
    const onPoint = (place, ...values) =>
      setText(
        reading,
        values[0] == null
          ? ""
          : `${this.placeText(place)}: ${values
              .filter((value) => value !== null)
              .map(text)
              .join(" to ")}`,
      );
    this.#add(node, { color: themed("trace"), words, behind, onPoint }, low, high);
    return element("div", "trace", element("h4", "", name, reading), node);
  }
}

/** As many as there is room for. */
function drawNumbers({ ctx, bbox }, marks, share) {
  Object.assign(ctx, {
    font: `600 ${11 * devicePixelRatio}px system-ui, sans-serif`,
    textAlign: "center",
    textBaseline: "middle",
  });
  ctx.fillStyle = themed("text");
  let free = 0;
  for (const [id, [left, right]] of marks) {
    const [middle, half] = [(left + right) / 2, ctx.measureText(id).width / 2 + 2 * devicePixelRatio];
    if (middle - half < free) continue;
    ctx.fillText(id, middle, bbox.top + share * bbox.height);
    free = middle + half;
  }
}
