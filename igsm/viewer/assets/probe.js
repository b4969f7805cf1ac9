// Says how accurate a model's probe is, beside its control.

import { html } from "dom";

const METHODS = {
  "needed-set": "A linear head for each parameter, on the state at the prompt’s last token",
  linear: "A linear probe, on the state after the question and the parameter’s name",
  "v-probe": "A V-probe, on the state after the question and the parameter’s name",
};
const NEGATIVES = {
  "unneeded but used": "unneeded ones that some sentence uses",
  "unneeded in graph": "unneeded ones",
};

const points = (share) => (100 * share).toFixed(0);

/** The place among the probed layers of the last one up to `layer`, or -1. */
export const probedAt = (probe, layer) => probe.layers.findLastIndex((each) => each <= layer);

export function trustIn(probe, at) {
  const layer = probe.layers[at];
  const distances = (beats) =>
    probe.distances.filter((each) => each.beats[at] === beats).map((each) => each.distance);
  const [beaten, unbeaten] = [distances(true), distances(false)];
  if (!probe.distances.length) return `Layer ${layer}: too few cases to test the probe on.`;
  if (!beaten.length) {
    return `Layer ${layer}: the probe does not beat its control, so do not read the colours.`;
  }
  const rest = unbeaten.length ? `, and not at ${unbeaten.join(", ")}` : "";
  return `Layer ${layer}: on ${probe.set}, the probe beats its control at distance ${beaten.join(", ")}${rest}.`;
}

export function fillProbeTable(panel, probe) {
  const row = (label, cell, layer = null) =>
    html(
      "tr",
      { "data-layer": layer },
      html("th", { scope: "row" }, label),
      ...probe.distances.map(cell),
    );
  const number = (text, kind = "") => html("td", { class: `number ${kind}` }, text);
  const ofLayer = (layer, at) =>
    row(
      `Layer ${layer}`,
      ({ accuracy, beats }) =>
        beats[at] ? number(points(accuracy[at])) : number(`(${points(accuracy[at])})`, "unbeaten"),
      layer,
    );
  const table = panel.querySelector(".probe");
  table.caption.textContent = "The probe’s balanced accuracy, %";
  table.tHead.append(row("Distance", (each) => html("th", { class: "number" }, each.distance)));
  table.tBodies[0].append(
    ...probe.layers.map(ofLayer),
    row("Control", (each) => number(points(each.control))),
    row("Cases", (each) => number(each.n)),
  );
  panel.querySelector(".method").textContent =
    `${METHODS[probe.method]}. It was fitted on other problems, of the train split. Here it ` +
    `tells needed parameters from ${NEGATIVES[probe.negatives]}, on ${probe.tested}. Guessing ` +
    "scores 50. The control is the same probe on the untrained model, at its best layer. A " +
    "figure in brackets does not beat it with 95% confidence.";
}
