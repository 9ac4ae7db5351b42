// The colors of the drawings.

export const TEAL = "#4fd1b5";
export const BLUE = "#6ab0ff";
export const AMBER = "#ffc15e";
export const RED = "#ff7a7a";
export const DIM = "#8b9bb4";
export const EMPTY = "#182235";

/** 256 colors that run through the stops. */
function ramp(...stops) {
  const channels = stops.map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
  const shades = Array.from({ length: 256 }, (_, shade) => {
    const place = (shade / 256) * (stops.length - 1);
    const [from, to] = channels.slice(Math.floor(place));
    return `rgb(${from.map((value, i) => Math.round(value + (to[i] - value) * (place % 1)))})`;
  });
  return { shades, gradient: `linear-gradient(90deg, ${stops})` };
}

export const RELIEF = ramp("#14264a", "#1b5480", "#2490a5", "#62cdb8", "#e2f7dc");
export const HEAT = ramp(EMPTY, "#492a7c", "#a63a80", "#f0705f", "#ffd98e");
export const PLANE = ramp("#3b1d6e", "#3b528b", "#21918c", "#5ec962", "#fde725");

// The power keeps one high ridge from darkening all the rest.
export const relief = (map) => (unit) =>
  RELIEF.shades[Math.round(255 * (map.heights.shades[unit] / 255) ** 0.7)];

const CLASSES = [
  TEAL,
  "#ff8a80",
  BLUE,
  "#ffd166",
  "#b794f6",
  "#9be564",
  "#ff8fd0",
  "#f59e4c",
  "#8be3f5",
  "#c9cfd9",
];

// None is red, which is for incidents.
const STATES = ["#5aa9e6", "#57c4a5", "#e9c46a", "#a98be0", "#98c94f", "#3f7cac", "#c49a6c", "#8d99ae"];

export const stateColor = (id) => STATES[id - 1] ?? `hsl(${50 + ((id * 97) % 250)} 50% 58%)`;

/** One that differs between the dark live page and the light report. */
export const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** Past the chosen colors, hues go round by the golden angle, which keeps neighbors apart. */
export const classColor = (index) =>
  index < 0 ? EMPTY : (CLASSES[index] ?? `hsl(${index * 137.5} 60% ${48 + (index % 3) * 11}%)`);
