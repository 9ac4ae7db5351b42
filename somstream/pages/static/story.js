// Incidents and operating states in plain words, for the live page and the report.

import { stateColor } from "./colors.js";
import { element, painted, table } from "./dom.js";
import { counted, duration, figure, percent, whole } from "./numbers.js";

const SIGNS = {
  level: "out of its usual range",
  relation: "at odds with the other sensors",
  noise: "unusually noisy",
  stuck: "stuck at one value",
  missing: "silent for longer than usual",
  also: "also not normal",
  constant: "at one value of late",
  "far off": "far from what was learned",
};
const OUTCOMES = {
  open: "still going on",
  recovered: "recovered",
  superseded: "gave way to another",
  absorbed: "lasted, and was taken as the new normal",
  accepted: "accepted as normal",
};
const SENSORS_NAMED = 4;

export const suspicion = ({ sign, share }) => (sign === "gaps" ? `${percent(share)} missing` : SIGNS[sign]);

export const stateName = ({ id, name }) => name ?? `State ${id}`;

/** One is reported at the row where it is noticed. */
const isSlowChange = ({ outcome, start, end }) => outcome === "absorbed" && start === end;

/** What the first sensor read, if that is known. */
function evidence({ sign, start, end, before, during }) {
  if (sign === "stuck" && during) return `It stayed at ${Number(during.first.toPrecision(8))}.`;
  if (sign === "missing" || !before || !during) return "";
  const it = end === null || during.rows <= end - start ? "At first it" : "It";
  const swings = `${it} varied by about ±${figure(during.spread)}, against ±${figure(before.spread)} just before.`;
  if (sign === "noise") return swings;
  const extreme = during.high - before.mean > before.mean - during.low ? during.high : during.low;
  // The mean says little of a spike, or of readings that swing both ways.
  const isSpike =
    Math.abs(extreme - before.mean) > Math.max(4 * Math.abs(during.mean - before.mean), 8 * before.spread);
  const value = isSpike ? extreme : during.mean;
  const [now, then] = [value, before.mean].map((each) => figure(each, Math.abs(value - before.mean)));
  return `${it} ${isSpike ? "reached" : "averaged"} ${now}, against ${then} just before.`;
}

function whatHappened(incident) {
  const sensor = element("b", "", incident.features[0]);
  if (isSlowChange(incident)) return [sensor, " had slowly drifted out of its usual range"];
  const others = incident.features.slice(1);
  const named = others.slice(0, SENSORS_NAMED).join(", ");
  const more = others.length > SENSORS_NAMED ? ` and ${others.length - SENSORS_NAMED} more` : "";
  const notes = [evidence(incident), others.length ? `Also off: ${named}${more}.` : ""]
    .filter(Boolean)
    .join(" ");
  return [sensor, ` was ${SIGNS[incident.sign]}`, element("small", "below", notes)];
}

function lengthText(rows, seconds, secondsARow) {
  if (seconds < 1 || secondsARow === null) return element("span", "whole", counted(rows, "row"));
  const recorded = rows * secondsARow;
  const pauses = seconds > 2 * recorded ? `with readings for about ${duration(recorded)}` : "";
  return [
    element("span", "whole", duration(seconds)),
    ...(pauses ? [element("small", "below", pauses)] : []),
  ];
}

/**
 * `last` is the latest `row` and its `time`, up to which an open incident has lasted. `label` gives what
 * stands for an incident in the first column. `secondsARow` is the usual step in time, or null if the times
 * are not to be trusted.
 */
export function incidentTable(
  incidents,
  { timeText, last, secondsARow, states = [], label = ({ id }) => String(id) },
) {
  const rows = incidents.map((incident) => {
    const { start, start_time: from, peak, outcome } = incident;
    const [end, until] = incident.end === null ? [last.row, last.time] : [incident.end, incident.end_time];
    const lasted = lengthText(end - start + 1, from === null ? 0 : until - from, secondsARow);
    const state = states.length > 1 && states.find(({ id }) => id === incident.state);
    return [
      label(incident),
      element("span", "whole", from === null ? `row ${whole(start)}` : timeText(from)),
      isSlowChange(incident) ? "–" : lasted,
      ["stuck", "missing"].includes(incident.sign) ? "–" : `${peak < 100 ? peak.toFixed(1) : figure(peak)}×`,
      whatHappened(incident),
      state ? stateName(state) : "",
      element("span", outcome === "open" ? "bad" : outcome === "absorbed" ? "warn" : "", OUTCOMES[outcome]),
    ];
  });
  return table(["No.", "Began", "Lasted", "Size", "What happened", "In state", "Outcome"], rows);
}

/** `lengthOf` gives a number of rows in words, and `total` is how many there are, if that is known. */
export function stateTable({ features, list }, lengthOf, { total, isRunning }) {
  const spans = features.map((_, at) => {
    const values = list.map(({ center }) => center[at]).filter((value) => typeof value === "number");
    return Math.max(...values) - Math.min(...values) || Infinity;
  });
  const reading = (value, at) =>
    `${features[at]} ${typeof value === "number" ? figure(value, spans[at]) : (value ?? "–")}`;
  const rows = list.map((state) => {
    const bar = painted("bar", stateColor(state.id));
    bar.style.width = `${Math.round(80 * state.share)}px`;
    return [
      [
        painted("swatch", stateColor(state.id)),
        stateName(state),
        element("small", "", state.current && isRunning ? " now" : ""),
      ],
      element("span", "whole", bar, percent(state.share)),
      total ? element("span", "whole", lengthOf(state.share * total)) : "",
      element("span", "whole", lengthOf(state.dwell)),
      element("small", "", state.center.map(reading).join(" · ")),
    ];
  });
  return table(["State", "Share", "Time in it", "Usual stay", "Usual readings"], rows);
}
