// Polls the daemon, and shows the list of models and the one that the address names.

import { byId, element, fill } from "./dom.js";
import { showChips, showFlow } from "./flow.js";
import { Rate, compact, whole } from "./numbers.js";
import { showVersion } from "./version.js";

const PAUSE = 500; // milliseconds between polls, or more if the daemon or the browser is slow
const LONGEST_PAUSE = 5000;
const TIMEOUT = 10_000;
const NO_MODELS = "No models yet. To make one from a table:\nsomstream feed NAME FILE.csv";

const blank = (name) => ({ name, model: null, map: null, rates: {}, seen: new Rate(), answered: new Rate() });
const chosen = () => location.hash.slice(1);

let shown = blank("");
let wake = () => {};

function showList({ models, matching, count }) {
  const nav = byId("models");
  const links = new Map([...nav.children].map((link) => [link.dataset.name, link]));
  const listed = models.map(({ name, kind, seen, trouble }) => {
    const link = links.get(name) ?? element("a", "", element("span", "clip", name), element("small", "clip"));
    Object.assign(link, { href: `#${name}`, title: name, className: trouble ? "trouble" : "" });
    link.dataset.name = name;
    link.ariaCurrent = name === shown.name;
    link.lastChild.textContent = [kind?.toUpperCase(), trouble ?? `${compact(seen)} learned`]
      .filter(Boolean)
      .join(" · ");
    return link;
  });
  fill(nav, listed);
  byId("more").textContent = models.length < matching ? `and ${whole(matching - models.length)} more` : "";
  byId("find").hidden = count < 8 && !byId("find").value;
}

function draw(withVersion) {
  if (byId("model").hidden) return;
  if (withVersion) showVersion(shown.map);
  showFlow(shown.model, shown.map, shown.rates);
}

function show(reply) {
  const { name, model = null, problem, busy } = reply;
  if (name !== shown.name) shown = blank(name);
  showList(reply);
  byId("name").textContent = name;
  document.title = name ? `${name} · somstream` : "somstream";
  if (busy && shown.model) return;

  shown.model = model;
  shown.map = model?.version ? (model.map ?? shown.map) : null;
  showChips(model, shown.map);
  const waiting = busy ? "It is busy learning." : "It has learned nothing yet.";
  byId("message").textContent = problem ?? (reply.count ? waiting : NO_MODELS);
  byId("message").hidden = Boolean(shown.map);
  byId("model").hidden = !shown.map;
  if (model)
    shown.rates = { seen: shown.seen.update(model.seen), answered: shown.answered.update(model.answered) };
  draw(Boolean(model?.map));
}

async function ask() {
  const model = chosen() || (shown.model ? shown.name : "");
  const have = (model === shown.name && shown.model?.version) || "";
  const query = new URLSearchParams({ model, have, find: byId("find").value });
  try {
    const response = await fetch(`live.json?${query}`, { signal: AbortSignal.timeout(TIMEOUT) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function poll() {
  const [start, wanted] = [performance.now(), chosen()];
  wake = () => {};
  try {
    if (document.hidden) return;
    const reply = await ask();
    document.body.classList.toggle("offline", !reply);
    byId("link").textContent = reply ? `live · ${reply.release}` : "no answer; retrying";
    if (reply) show(reply);
  } finally {
    const pause = Math.min(Math.max(PAUSE, 4 * (performance.now() - start)), LONGEST_PAUSE);
    const timer = setTimeout(poll, wanted === chosen() ? pause : 0);
    wake = () => {
      clearTimeout(timer);
      poll();
    };
  }
}

addEventListener("hashchange", () => wake());
new ResizeObserver(() => draw(true)).observe(byId("hero"));
document.addEventListener("visibilitychange", () => wake());
byId("find").addEventListener("input", () => wake());
poll();
