// Numbers as people read them. A missing one is null.

const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null ? "–" : format(value));
};

export const whole = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", maximumFractionDigits: 1 });

/** Three digits, or as many more as it takes to tell apart values that are `span` apart. */
export function figure(value, span = Infinity) {
  if (value === null) return "–";
  const needed = span > 0 ? Math.ceil(Math.log10(Math.abs(value) / span)) + 2 : 0;
  const rounded = Number(value.toPrecision(Math.min(Math.max(needed || 0, 3), 12)));
  const size = Math.abs(rounded);
  return size && (size < 1e-4 || size >= 1e9) ? rounded.toExponential() : String(rounded);
}

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds < 120) return `${Math.max(Math.round(seconds), 0)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800
    ? `${figure(Math.round(seconds / 360) / 10)} h`
    : `${Math.round(seconds / 86_400)} days`;
}

/** From Unix seconds to "2026-03-04 06:00:00", in a zone or else in the reader's own. */
export function clock(timeZone) {
  const { format } = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium", timeZone });
  return (seconds) => format(seconds * 1000);
}

/** The least and the greatest. Spreading a long array into Math.max would overflow the stack. */
export const extent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

/** How fast a count grows, per second, over its last few seconds. */
export class Rate {
  #points = [];

  update(count) {
    const now = performance.now() / 1000;
    this.#points = this.#points.filter(([time, earlier]) => now - time < 4 && earlier <= count);
    this.#points.push([now, count]);
    const [[then, earlier]] = this.#points;
    return now > then ? (count - earlier) / (now - then) : 0;
  }
}
