// A version's units, laid out on a canvas.

import { AMBER, BLUE, DIM, RED, TEAL } from "./colors.js";
import { surface } from "./dom.js";
import { extent } from "./numbers.js";

const HEXAGON = [0, 1, 2, 3, 4, 5, 6].map((i) =>
  [Math.sin, Math.cos].map((f) => f((i * Math.PI) / 3) / Math.sqrt(3)),
);
const TRAIL_LENGTH = 14; // changes of winner
const MAX_ROUNDED_CELLS = 4096; // Past this, cells are plain rectangles.

export function bounds(map) {
  return [0, 1].map((axis) => {
    const [low, high] = extent(map.centers.map((center) => center[axis]));
    const margin = map.cell === "dot" ? (high - low || 1) * 0.05 : map.cell === "hex" ? 0.6 : 0.5;
    return { start: low - margin, size: high - low + 2 * margin };
  });
}

export class Board {
  /** Cells keep their shape unless `stretch`; dots always fill the canvas. */
  constructor(canvas, map, stretch = false) {
    const { pen, width, height } = surface(canvas);
    const [across, down] = bounds(map);
    let scales = [width / across.size, height / down.size];
    if (map.cell !== "dot") {
      const most = Math.min(...scales) * (stretch ? 1.7 : 1);
      scales = scales.map((scale) => Math.min(scale, most));
    }
    // A sample far from every unit is drawn at the edge.
    const within = (offset, size) => Math.min(Math.max(size / 2 + offset, 0), size);
    this.place = ([x, y]) => [
      within((x - across.start - across.size / 2) * scales[0], width),
      within((y - down.start - down.size / 2) * scales[1], height),
    ];
    const dot = Math.min(Math.max(Math.sqrt((width * height) / map.centers.length) / 2.4, 3), 16);
    [this.width, this.height] = map.cell === "dot" ? [dot, dot] : scales;
    Object.assign(this, { pen, map, spots: map.centers.map(this.place) });
  }

  /** The unit under a point, or -1. */
  unitAt(x, y) {
    const gaps = this.spots.map((spot) => Math.hypot(spot[0] - x, spot[1] - y));
    const [least] = extent(gaps);
    return least < Math.max(0.75 * this.width, 0.75 * this.height, 10) ? gaps.indexOf(least) : -1;
  }

  paint(colorOf) {
    if (this.map.chained) this.#stroke(this.spots, DIM, this.width / 5);
    this.spots.forEach((_, unit) => {
      this.pen.fillStyle = colorOf(unit);
      this.#outline(unit);
      this.pen.fill();
    });
    return this;
  }

  /** The path of the latest winners, fading with age. */
  trail(codes) {
    const { pen } = this;
    const path = codes.filter((code, i) => code >= 0 && code !== codes[i - 1]).slice(-TRAIL_LENGTH);
    const size = Math.min(Math.max(this.height / 7, 2), 4.5);
    Object.assign(pen, { shadowColor: "#000", shadowBlur: 4 });
    path.forEach((code, i) => {
      const youth = (i + 1) / path.length;
      pen.globalAlpha = 0.1 + 0.9 * youth ** 2;
      if (i) this.#stroke([this.spots[path[i - 1]], this.spots[code]], AMBER, 0.8 + 1.6 * youth);
      this.#disc(this.spots[code], size * (0.5 + 0.5 * youth), AMBER);
    });
    if (path.length) {
      Object.assign(pen, { shadowColor: AMBER, shadowBlur: 18 });
      this.#disc(this.spots[path.at(-1)], size * 1.3, "#fff");
      this.ring(path.slice(-1));
    }
    Object.assign(pen, { globalAlpha: 1, shadowBlur: 0 });
  }

  /** Outline the cells of some winners, the last most strongly. */
  ring(codes) {
    codes.forEach((code, i) => {
      if (code < 0) return;
      Object.assign(this.pen, {
        strokeStyle: AMBER,
        lineWidth: 2,
        globalAlpha: ((i + 1) / codes.length) ** 3,
      });
      this.#outline(code);
      this.pen.stroke();
    });
    this.pen.globalAlpha = 1;
  }

  /** The latest samples among the prototypes, each tied to its winner. */
  arrivals({ points, codes, novelty }) {
    for (let i = Math.max(points.length - 2 * TRAIL_LENGTH, 0); i < points.length; i++) {
      if (codes[i] < 0) continue;
      const [spot, color] = [this.place(points[i]), novelty[i] > 1 ? RED : "#fff"];
      this.pen.globalAlpha = 1 - (points.length - 1 - i) / (2 * TRAIL_LENGTH);
      this.#stroke([spot, this.spots[codes[i]]], color, 1);
      for (const turn of [-4, 4]) {
        this.#stroke(
          [
            [spot[0] - 4, spot[1] - turn],
            [spot[0] + 4, spot[1] + turn],
          ],
          color,
          1.6,
        );
      }
    }
    this.pen.globalAlpha = 1;
  }

  /** Each module's basis vectors, inside its cell. */
  filters(modules) {
    const inset = this.map.cell === "hex" ? 0.78 : 0.84;
    const [width, height] = [this.width * inset, this.height * inset * (this.map.cell === "hex" ? 0.7 : 0.9)];
    modules.forEach((vectors, unit) => {
      const draw = Array.isArray(vectors[0][0]) ? this.#patches : this.#waves;
      draw.call(this, vectors, this.spots[unit], width, height);
    });
  }

  #waves(vectors, [x, y], width, height) {
    for (const [index, wave] of [...vectors.entries()].reverse()) {
      const step = width / Math.max(wave.length - 1, 1);
      const points = wave.map((value, i) => [x - width / 2 + i * step, y - (value / 200) * height]);
      this.#stroke(points, index ? `${BLUE}99` : TEAL, index ? 1 : 1.4);
    }
  }

  #patches(patches, [x, y], width, height) {
    const size = Math.min(width / patches.length - 1, height);
    patches.forEach((patch, index) => {
      const grays = patch.flat().flatMap((value) => [...Array(3).fill(128 + 1.27 * value), 255]);
      const tile = new OffscreenCanvas(patch.length, patch.length);
      tile.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(grays), patch.length), 0, 0);
      this.pen.drawImage(tile, x + (index - patches.length / 2) * (size + 1), y - size / 2, size, size);
    });
  }

  #outline(unit) {
    const { pen } = this;
    const [x, y] = this.spots[unit];
    const gap = this.height < 7 ? -0.4 : Math.min(this.height / 14, 4);
    const [width, height] = [this.width - gap, this.height - gap];
    pen.beginPath();
    if (this.map.cell === "dot") pen.arc(x, y, width / 2, 0, 2 * Math.PI);
    else if (this.map.cell === "hex")
      HEXAGON.forEach(([dx, dy]) => pen.lineTo(x + dx * width, y + dy * height));
    else if (this.spots.length > MAX_ROUNDED_CELLS) pen.rect(x - width / 2, y - height / 2, width, height);
    else pen.roundRect(x - width / 2, y - height / 2, width, height, Math.max(gap * 2, 0));
  }

  #stroke(points, strokeStyle, lineWidth) {
    Object.assign(this.pen, { strokeStyle, lineWidth }).beginPath();
    for (const point of points) this.pen.lineTo(...point);
    this.pen.stroke();
  }

  #disc([x, y], radius, fillStyle) {
    Object.assign(this.pen, { fillStyle }).beginPath();
    this.pen.arc(x, y, radius, 0, 2 * Math.PI);
    this.pen.fill();
  }
}
