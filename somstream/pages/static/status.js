// The top of a model's view: whether it is well, since when, which sensor, its state and its incidents.

import { Chart } from "./charts.js";
import { RED } from "./colors.js";
import { byId, element, fill, setText } from "./dom.js";
import { heardText, sinceText, stateText, timeText, toneOf, verdict } from "./health.js";
import { counted, whole } from "./numbers.js";
import { incidentTable, stateTable, suspicion } from "./story.js";

const FEW_INCIDENTS = 5;

const traces = [0, 1, 2].map(() => {
  const [caption, plot] = [element("small", ""), element("div", "plot")];
  const node = byId("traces").appendChild(element("div", "", caption, plot));
  return { node, caption, chart: new Chart(plot, { color: RED }) };
});
let listsAll = false;

function showFacts(model, now) {
  const [since, state, heard] = [sinceText(model), stateText(model), heardText(model, now)];
  const facts = [
    since && `It has been so ${since}.`,
    state && `It is running in ${state}.`,
    heard
      ? `The last sample came ${heard}.`
      : model.condition === "incident" && "No samples since the daemon started.",
    model.stats.normal === "pinned" && "Normal is the pinned version.",
  ];
  setText(byId("facts"), facts.filter(Boolean).join(" "));
}

function showSuspects({ suspects, suspect_count, recent }) {
  const chips = suspects.map((each) =>
    element("span", "chip warn", element("b", "", each.name), ` ${suspicion(each)}`),
  );
  const others = suspect_count - suspects.length;
  fill(byId("suspects"), others ? [...chips, element("span", "chip", `and ${whole(others)} more`)] : chips);
  traces.forEach(({ node, caption, chart }, index) => {
    const trace = recent?.traces[index];
    node.hidden = !trace;
    if (!trace) return;
    setText(caption, `${trace.name}, in the latest ${counted(trace.values.length, "sample")}`);
    chart.showLatest(trace.values);
  });
}

function showIncidents({ incidents, incident_count, states, seen }) {
  const newest = incidents.toSorted((a, b) => (b.end === null) - (a.end === null) || b.start - a.start);
  const listed = listsAll ? newest : newest.slice(0, FEW_INCIDENTS);
  // Rows may carry times of their own, so an open incident's length is given in rows.
  const layout = { timeText, last: { row: seen - 1, time: null }, states: states.list };
  fill(byId("incidents"), [
    listed.length ? incidentTable(listed, layout) : element("p", "note", "None so far."),
  ]);
  setText(
    byId("incidents-note"),
    listed.length < incident_count ? `the latest ${listed.length} of ${incident_count}` : "",
  );
  setText(byId("earlier"), listsAll ? "Show fewer" : "Show earlier ones");
  byId("earlier").parentNode.hidden = incidents.length <= FEW_INCIDENTS;
}

export function showStatus(model, now) {
  byId("status").className = toneOf(model);
  setText(byId("verdict"), verdict(model, now));
  showFacts(model, now);
  showSuspects(model);
  byId("incidents-card").hidden = !model.incidents;
  byId("states-card").hidden = !(model.states?.list.length > 1);
  if (!model.incidents) return;
  showIncidents(model);
  fill(byId("states"), [
    stateTable(model.states, (rows) => counted(Math.round(rows), "row"), { isRunning: model.state !== null }),
  ]);
  byId("earlier").onclick = () => {
    listsAll = !listsAll;
    showIncidents(model);
  };
}
