// What is known of the unit under the pointer.

import { byId, element } from "./dom.js";
import { figure, whole } from "./numbers.js";

const MAX_FEATURES = 10;

function facts(map, unit) {
  const label = map.classes[map.labels?.[unit]];
  const values = map.planes.slice(0, MAX_FEATURES).map(({ name, low, high, shades, words }) => {
    const value = low + ((high - low) * shades[unit]) / 255;
    return [name, words ? words[Math.round(value)] : `≈ ${figure(value, high - low)}`];
  });
  return [
    ["code", String(unit)],
    ...(label === undefined ? [] : [["label", label]]),
    ["hits", whole(map.hits[unit])],
    ...values,
  ];
}

export function explainUnits(canvas, board) {
  const tip = byId("tip");
  canvas.onpointerleave = () => (tip.hidden = true);
  canvas.onpointermove = ({ offsetX, offsetY, clientX, clientY }) => {
    const unit = board.unitAt(offsetX, offsetY);
    tip.hidden = unit < 0;
    if (tip.hidden) return;
    const rows = facts(board.map, unit);
    tip.replaceChildren(
      ...rows.flatMap(([name, value]) => [element("small", "clip", name), element("span", "clip", value)]),
    );
    tip.style.left = `${Math.min(clientX + 16, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
  };
}
