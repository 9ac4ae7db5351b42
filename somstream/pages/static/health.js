// A model's condition in plain words.

import { clock, counted, duration } from "./numbers.js";
import { suspicion } from "./story.js";

/** For each condition: its tone, and its name. Those in trouble are `bad` or `warn`. */
const CONDITIONS = {
  damaged: ["bad", "Its stored data is damaged"],
  "out of service": ["bad", "Out of service"],
  incident: ["bad", "Not normal"],
  novel: ["bad", "Not as usual"],
  "dead sensor": ["warn", "A sensor gives no readings"],
  drifting: ["warn", "Drifting from what it learned"],
  well: ["good", "Well"],
  learning: ["dim", "Still learning what is normal"],
  unheard: ["dim", "No samples since the daemon started"],
  empty: ["dim", "It has learned nothing yet"],
  unmeasured: ["dim", "Not looked at yet"],
};
const QUIET_SECONDS = 300; // without a sample, after which a verdict is of the past

export const timeText = clock();
export const toneOf = ({ condition }) => CONDITIONS[condition][0];

export function verdict({ condition, sensor, sign, heard_at }, now) {
  const name = CONDITIONS[condition][1];
  if (sensor !== null) return `${name}: ${sensor} is ${suspicion({ sign })}`;
  return condition === "well" && now - heard_at > QUIET_SECONDS ? "Well when last heard from" : name;
}

export const sinceText = ({ since, condition }) =>
  since === null || toneOf({ condition }) === "dim" ? "" : `since ${timeText(since)}`;

export const stateText = ({ state }) => (typeof state === "number" ? `State ${state}` : (state ?? ""));

export const heardText = ({ heard_at }, now) => (heard_at === null ? "" : `${duration(now - heard_at)} ago`);

/** How many models have each tone, with those in trouble together. */
export function tally(counts) {
  const sum = (...tones) =>
    Object.entries(counts).reduce(
      (total, [condition, count]) => total + count * tones.includes(toneOf({ condition })),
      0,
    );
  const [trouble, well, others] = [sum("bad", "warn"), sum("good"), sum("dim")];
  return {
    trouble,
    well,
    others,
    all: counted(trouble + well + others, "model"),
    isEmpty: !(trouble + well + others),
  };
}
