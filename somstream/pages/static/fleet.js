// The list of models, with those in trouble first.

import { arrange, byId, element, fill, setText } from "./dom.js";
import { heardText, sinceText, stateText, tally, toneOf, verdict } from "./health.js";
import { compact, whole } from "./numbers.js";

/** A command that reaches this daemon from here, also if it listens on every interface. */
function firstSteps(endpoint) {
  const address = endpoint.replace(/\/\/(0\.0\.0\.0|\[::\]):/, `//${location.hostname}:`);
  const quoted = /^[\w:/.-]+$/.test(address) ? address : `'${address.replaceAll("'", "'\\''")}'`;
  return `No models yet. To make one from a table:\nsomstream feed NAME FILE.csv --connect ${quoted}`;
}

function blankRow(name) {
  const link = element("a", "", element("b", "", name), ...[0, 1, 2, 3].map(() => element("span", "")));
  link.href = `#${name}`;
  return link;
}

/** Return a message to show in place of the list, if there is one. */
export function showFleet({ models, matching, counts, can_list_more, endpoint, now }) {
  const { trouble, well, others, all, isEmpty } = tally(counts);
  const found = trouble ? `${whole(trouble)} of ${all} in trouble` : `${all}, none in trouble`;
  setText(byId("name"), isEmpty ? "No models" : found + (counts.unmeasured ? " so far" : ""));
  const chips = [
    [trouble, "bad", "in trouble"],
    [well, "good", "well"],
    [others, "", "not known"],
  ].filter(([count]) => count);
  fill(
    byId("chips"),
    chips.map(([count, tone, text]) => element("span", `chip ${tone}`, `${whole(count)} ${text}`)),
  );

  const known = new Map([...byId("models").children].map((link) => [link.firstChild.textContent, link]));
  const rows = models.map((model) => {
    const link = known.get(model.name) ?? blankRow(model.name);
    const [, condition, since, state, samples] = link.children;
    const heard = heardText(model, now);
    link.className = condition.className = toneOf(model);
    setText(condition, verdict(model, now));
    setText(since, sinceText(model));
    setText(state, stateText(model));
    setText(
      samples,
      [model.kind?.toUpperCase(), `${compact(model.seen)} learned`, heard && `heard ${heard}`]
        .filter(Boolean)
        .join(" · "),
    );
    return link;
  });
  arrange(byId("models"), rows);
  const isCut = models.length < matching;
  setText(
    byId("listed"),
    isCut ? `The first ${whole(models.length)} of ${whole(matching)}.` : matching ? "" : "No model matches.",
  );
  byId("more").hidden = !(isCut && can_list_more);
  return isEmpty ? firstSteps(endpoint) : null;
}
