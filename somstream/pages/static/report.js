// The report: what was found in a file, for one machine or for a fleet.

import { Board } from "./board.js";
import { fitAllCharts } from "./charts.js";
import { relief, stateColor, themed } from "./colors.js";
import { button, byId, element, painted, table } from "./dom.js";
import { clock, counted, duration, whole } from "./numbers.js";
import { drawPlanes, planesNote } from "./planes.js";
import { incidentTable, stateName, stateTable } from "./story.js";
import { explainUnits } from "./tip.js";
import { Traces } from "./traces.js";

const FEW_SENSORS = 16; // that are drawn without being asked for
const OPEN_MACHINES = 5;
const SENSORS_NAMED = 3;

const report = JSON.parse(byId("findings").textContent);
const timeText = clock(report.zone);

const section = (title, ...children) => element("section", "", element("h3", "", title), ...children);
const note = (...texts) => element("p", "note", ...texts);
const toneOf = ({ is_judged, incidents, blamed }) =>
  !is_judged ? "dim" : incidents.some(({ end }) => end === null) ? "bad" : blamed.length ? "warn" : "good";

/** Its content is made when it is first opened. */
function folded(title, content, isOpen = false) {
  const node = element("details", "", element("summary", "", ...[title].flat()));
  const fillIn = () => node.open && node.children.length === 1 && node.append(...content());
  Object.assign(node, { open: isOpen, ontoggle: fillIn });
  fillIn();
  return node;
}

function incidentSection(machine, traces, sensors) {
  const { incidents, incident_count: count } = machine;
  const zoomButton = (incident) => {
    const node = button(String(incident.id), () => {
      traces.zoomTo(incident);
      sensors.scrollIntoView();
      sensors.querySelector("button").focus({ preventScroll: true });
    });
    return Object.assign(node, { title: `Show incident ${incident.id} in the readings` });
  };
  const layout = {
    timeText,
    last: { row: machine.rows - 1, time: machine.end_time },
    states: machine.states?.list,
    secondsARow: machine.seconds_a_row,
  };
  const size =
    "Size is how far off the readings were at their worst, where 1× is the edge of what is normal.";
  const left =
    incidents.length < count ? ` These are the worst ${whole(incidents.length)} of ${whole(count)}.` : "";
  return section(
    "Incidents",
    incidentTable(incidents, { ...layout, ...(traces && { label: zoomButton }) }),
    note(size + left),
  );
}

function legend(machine, forSensors) {
  const entry = (color, text) => element("span", "", painted("swatch", color), text);
  const states = machine.states.list.length > 1 ? machine.states.list : [];
  const marks = forSensors
    ? [entry("var(--mark)", "incident in this sensor"), entry("var(--faint-mark)", "incident in another")]
    : [entry("var(--mark)", "incident")];
  return element(
    "div",
    "key",
    ...(machine.incidents.length ? marks : []),
    ...(machine.judged_from ? [entry("var(--unjudged)", "taken as normal")] : []),
    ...states.map((state) => entry(stateColor(state.id), stateName(state))),
  );
}

function sensorSection(machine, traces, reset) {
  const rank = ({ name }) =>
    machine.blamed.includes(name) ? machine.blamed.indexOf(name) : machine.blamed.length;
  const sensors = machine.traces.sensors.toSorted((a, b) => rank(a) - rank(b));
  const shown =
    sensors.length <= FEW_SENSORS
      ? sensors.length
      : Math.min(Math.max(machine.blamed.length, 4), FEW_SENSORS);
  const draw = (own) => own.map((sensor) => traces.sensor(sensor));
  const { step } = machine.traces;
  const thinned = step > 1 ? `Each point has the least and the greatest of ${counted(step, "row")}. ` : "";
  const why = machine.seconds_a_row
    ? "the recording is mostly pauses"
    : "times are missing, out of order or all the same";
  const axis = traces.isTime || machine.end_time === null ? "" : `The axis counts rows, since ${why}. `;
  return section(
    "Readings",
    note(axis, thinned, element("span", "screen", "Drag across a chart to look closer. "), reset),
    legend(machine, true),
    ...draw(sensors.slice(0, shown)),
    ...(sensors.length > shown
      ? [folded(`The other ${counted(sensors.length - shown, "sensor")}`, () => draw(sensors.slice(shown)))]
      : []),
  );
}

function stateSection({ states, rows, seconds_a_row: step }) {
  const lengthOf = (count) => (step ? duration(count * step) : counted(Math.round(count), "row"));
  if (states.list.length < 2)
    return section("Operating states", note("The readings show no distinct ways of running."));
  return section(
    "Operating states",
    stateTable(states, lengthOf, { total: rows }),
    note("They were found from the readings alone."),
  );
}

function mapSection({ map, states }) {
  const [canvas, planes] = [element("canvas", "states"), element("div", "planes")];
  Object.assign(canvas, { tabIndex: 0, role: "img", ariaLabel: "The map" });
  const ids = new Set(states.list.map(({ id }) => id));
  const [colorOf, first] =
    states.list.length > 1
      ? [
          (unit) => (ids.has(map.states[unit]) ? stateColor(map.states[unit]) : themed("unjudged")),
          "colors them by operating state",
        ]
      : [relief(map), "is bright where neighbors differ most"];
  new ResizeObserver(() => {
    if (!canvas.clientWidth) return;
    explainUnits(canvas, new Board(canvas, map).paint(colorOf));
    drawPlanes(planes, map);
  }).observe(planes);
  const meaning =
    "Each cell is one combination of readings that was learned, and cells that are near each other are alike. " +
    `The large picture ${first}. Each small one shows one sensor: ${planesNote(map)}.`;
  return section("The map", note(meaning), element("div", "map", canvas, planes));
}

function sections(machine) {
  const summary = [element("p", "summary", machine.summary.join(" ")), element("p", "basis", machine.basis)];
  const hasIncidents = machine.incidents.length > 0;
  if (!machine.traces) {
    const why = machine.is_judged
      ? [note("Its readings are not drawn, to keep this page small. A report of its rows alone has them.")]
      : [];
    return [...summary, ...(hasIncidents ? [incidentSection(machine)] : []), ...why];
  }
  const reset = Object.assign(
    button("Show the whole recording", () => traces.zoom()),
    { hidden: true },
  );
  const traces = new Traces(machine, report.zone, timeText, (isZoomed) => (reset.hidden = !isZoomed));
  const sensors = sensorSection(machine, traces, reset);
  return [
    ...summary,
    ...(hasIncidents || traces.stays.length
      ? [element("div", "trace", traces.overview(), legend(machine, false))]
      : []),
    ...(hasIncidents ? [incidentSection(machine, traces, sensors)] : []),
    sensors,
    stateSection(machine),
    mapSection(machine),
  ];
}

function fleet({ headline, machines }) {
  const parts = machines.map((machine, place) => {
    const title = [element("b", "", machine.name), " ", element("span", toneOf(machine), machine.headline)];
    const node = folded(
      title,
      () => sections(machine),
      place < OPEN_MACHINES && machine.incidents.length > 0,
    );
    node.className = "machine";
    return node;
  });
  const open = (place) => () => {
    parts[place].open = true;
    parts[place].firstChild.focus({ preventScroll: true });
    parts[place].scrollIntoView();
  };
  const rows = machines.flatMap((machine, place) => {
    if (!machine.is_judged || !machine.blamed.length) return [];
    const others = machine.blamed.length - SENSORS_NAMED;
    const sensors =
      machine.blamed.slice(0, SENSORS_NAMED).join(", ") + (others > 0 ? ` and ${others} more` : "");
    return [[button(machine.name, open(place)), element("span", toneOf(machine), machine.headline), sensors]];
  });
  const list = rows.length ? [table(["Machine", "Found", "Sensors to check"], rows)] : [];
  return [element("h2", toneOf(machines[0]), headline), ...list, ...parts];
}

const [first] = report.machines;
byId("plain").remove();
byId("body").append(
  ...(report.headline ? fleet(report) : [element("h2", toneOf(first), first.headline), ...sections(first)]),
);
const zone = report.machines.some(({ end_time }) => end_time !== null)
  ? `Times are in ${report.zone}.`
  : "Rows are counted from 0.";
byId("made").textContent = `${zone} Made by somstream ${report.release}.`;

// A page is laid out for paper only after this event, when charts can no longer be drawn.
for (const event of ["beforeprint", "afterprint"]) {
  addEventListener(event, () => {
    document.body.classList.toggle("printing", event === "beforeprint");
    fitAllCharts();
  });
}
