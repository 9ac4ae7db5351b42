// Polls the daemon, and shows the fleet or the model that the address names.

import { byId, setText } from "./dom.js";
import { showFleet } from "./fleet.js";
import { showChips, showFlow } from "./flow.js";
import { tally } from "./health.js";
import { Rate, whole } from "./numbers.js";
import { showStatus } from "./status.js";
import { hideTip } from "./tip.js";
import { showVersion } from "./version.js";

const PAUSE = 500; // milliseconds between polls, or more if the daemon or the browser is slow
const LONGEST_PAUSE = 5000;
const TIMEOUT = 10_000;
const MODELS_AT_A_TIME = 100;

const blank = (name) => ({ name, model: null, map: null, rates: {}, seen: new Rate(), answered: new Rate() });

function chosen() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1);
  }
}

let shown = blank(chosen());
let listed = MODELS_AT_A_TIME;
let wake = () => {};

function draw(withVersion) {
  if (byId("model").hidden) return;
  if (withVersion) showVersion(shown.map);
  showFlow(shown.model, shown.map, shown.rates);
}

/** Return a message to show in its place, if there is one. */
function showModel({ model = null, problem, busy, counts, now }) {
  const { trouble, all } = tally(counts);
  setText(byId("back"), `← ${all}${trouble ? `, ${whole(trouble)} in trouble` : ""}`);
  if (busy) return shown.model ? null : "It is busy learning.";
  shown.model = model;
  shown.map = model?.version ? (model.map ?? shown.map) : null;
  showChips(model, shown.map);
  byId("story").hidden = !model;
  byId("model").hidden = !shown.map;
  if (!model) return problem;
  shown.rates = { seen: shown.seen.update(model.seen), answered: shown.answered.update(model.answered) };
  showStatus(model, now);
  draw(Boolean(model.map));
  return null;
}

function show(reply) {
  const isLive = Boolean(reply && !reply.not_ready);
  document.body.classList.toggle("offline", !isLive);
  setText(
    byId("link"),
    isLive ? `live · ${reply.release}` : reply ? `not ready: ${reply.not_ready}` : "no answer; retrying",
  );
  if (!isLive) return;
  const message = shown.name ? showModel(reply) : showFleet(reply);
  setText(byId("message"), message ?? "");
  byId("message").hidden = !message;
  byId("fleet").hidden = Boolean(shown.name || message);
}

/** Clear the view at once, so that one model's figures never stand under another's name. */
function enter(name) {
  shown = blank(name);
  for (const id of ["fleet", "story", "model", "message"]) byId(id).hidden = true;
  byId("back").hidden = !name;
  byId("chips").replaceChildren();
  setText(byId("name"), name);
  document.title = name ? `${name} · somstream` : "somstream";
  hideTip();
}

function question() {
  const fields = shown.name
    ? { model: shown.name, has: shown.model?.map_key ?? "" }
    : { find: byId("find").value, most: listed };
  return `live.json?${new URLSearchParams(fields)}`;
}

async function ask(address) {
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function poll() {
  const [start, asked] = [performance.now(), question()];
  let isOutdated = false;
  wake = () => {};
  try {
    if (document.hidden) return;
    const reply = await ask(asked);
    isOutdated = asked !== question();
    if (!isOutdated) show(reply);
  } finally {
    const pause = Math.min(Math.max(PAUSE, 4 * (performance.now() - start)), LONGEST_PAUSE);
    const timer = setTimeout(poll, isOutdated ? 0 : pause);
    wake = () => {
      clearTimeout(timer);
      poll();
    };
  }
}

addEventListener("hashchange", () => {
  enter(chosen());
  byId("name").focus();
  wake();
});
new ResizeObserver(() => draw(true)).observe(byId("hero"));
document.addEventListener("visibilitychange", () => wake());
byId("find").addEventListener("input", () => wake());
byId("more").addEventListener("click", () => {
  listed *= 2;
  wake();
});
enter(chosen());
poll();
