// Values in order of time.

import { AMBER, DIM, LINE, RED, SEA } from "./colors.js";
import { surface } from "./dom.js";
import { duration, extent, figure } from "./numbers.js";

const [LEFT, TOP] = [38, 6];

/** Draw rules at the `marks`, and return the pen with maps from shares of the width, and from values. */
function axes(canvas, highest, marks, format, below) {
  const { pen, width, height } = surface(canvas);
  const x = (share) => LEFT + share * (width - LEFT - 4);
  const y = (value) => TOP + (1 - Math.min(value / highest, 1)) * (height - TOP - below);
  Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
  for (const mark of marks) {
    pen.fillStyle = LINE;
    pen.fillRect(x(0), Math.round(y(mark)), x(1) - x(0), 1);
    pen.fillStyle = DIM;
    pen.fillText(format(mark), LEFT - 6, y(mark), LEFT - 6);
  }
  return { pen, x, y };
}

/** A round number that is no less than the value. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 1.5, 2, 3, 5, 10].map((step) => step * power).find((top) => top >= value * 0.9999);
}

/** A bar for each sample, red past the threshold. The scale stops at 5, so that a glitch flattens nothing. */
export function drawNovelty(canvas, values) {
  const highest = Math.min(roundUp(Math.max(extent(values)[1], 2)), 5);
  const { pen, x, y } = axes(canvas, highest, highest > 3 ? [1, highest] : [0, 1, highest], figure, TOP);
  const slots = Math.max(values.length, 64);
  values.forEach((value, i) => {
    const [left, right] = [i, i + 1].map((edge) => Math.round(x(1 - (values.length - edge) / slots)));
    // Where bars share a pixel, a novel one stays on top.
    pen.globalCompositeOperation = value > 1 ? "source-over" : "destination-over";
    pen.fillStyle = value > 1 ? RED : SEA;
    pen.fillRect(left, y(value), Math.max(right - left, 1), y(0) - y(value));
  });
  Object.assign(pen, { globalCompositeOperation: "source-over", fillStyle: `${AMBER}aa` });
  for (let left = x(0); left < x(1) - 4; left += 8) pen.fillRect(left, Math.round(y(1)), 4, 1);
}

/** A line over time, on a scale from 0 to at least `least`. */
export function drawTrend(canvas, times, values, color, format, least) {
  const points = times.map((time, i) => [time, values[i]]).filter(([, value]) => value !== null);
  const highest = roundUp(Math.max(extent(points.map(([, value]) => value))[1], least) || 1);
  const { pen, x, y } = axes(canvas, highest, [0, highest], format, 17);
  if (!points.length) return;
  const end = points.at(-1)[0];
  const span = Math.max(end - points[0][0], 10);
  const line = points.map(([time, value]) => [x(1 - (end - time) / span), y(value)]);
  pen.fillText(new Date(end * 1000).toLocaleTimeString([], { hourCycle: "h23" }), x(1), y(0) + 11);
  pen.textAlign = "left";
  pen.fillText(`−${duration(span)}`, x(0), y(0) + 11);

  pen.beginPath();
  for (const point of line) pen.lineTo(...point);
  Object.assign(pen, { strokeStyle: color, lineWidth: 1.6 }).stroke();
  pen.lineTo(x(1), y(0));
  pen.lineTo(line[0][0], y(0));
  Object.assign(pen, { fillStyle: `${color}22` }).fill();
  pen.beginPath();
  pen.arc(...line.at(-1), 2.5, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: color }).fill();
}
