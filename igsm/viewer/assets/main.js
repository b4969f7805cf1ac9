// Keeps the view, which is a problem, a step and a layer, in the page's address.

import { byId, html } from "dom";
import { makeList, sizesOf } from "list";
import { lastStep, Panel } from "panel";
import { lightUpWithin, withArrowKeys } from "pointing";

const data = JSON.parse(byId("data").textContent);
const deepest = Math.max(...data.models.flatMap((model) => model.probe.layers));
const panels = data.models.map((model) => new Panel(model, (step) => show({ ...view, step })));
const markInList = makeList(data, (problem) => show({ problem, layer: view.layer }));
let view = {};
let addressTimer;

function within(value, least, most, otherwise = least) {
  const number = Number.parseInt(value, 10);
  return Number.isNaN(number) ? otherwise : Math.max(least, Math.min(most, number));
}

/** With no step, a problem opens at its earliest mistake. */
function completed(wanted) {
  const problem = within(wanted.problem, 1, data.problems.length);
  const solutions = data.models.map((model) => model.solutions[problem - 1]);
  const mistakes = solutions.filter((solution) => solution.mistake).map(lastStep);
  const steps = Math.max(...solutions.map(lastStep));
  const step = within(wanted.step, 0, steps, mistakes.length ? Math.min(...mistakes) : 0);
  return { problem, step, steps, layer: within(wanted.layer, 0, deepest) };
}

function showProblem(number) {
  const problem = data.problems[number - 1];
  const spans = problem.sentences.map(({ text, node }) => {
    const needed = problem.nodes[node].distance !== null;
    return html("span", { "data-node": node, class: needed ? "needed" : "unneeded" }, text);
  });
  withArrowKeys(spans);
  byId("source").textContent = `Problem ${number} (${problem.source}): ${sizesOf(problem)}`;
  byId("question").replaceChildren(spans.at(-1));
  byId("text").replaceChildren(...spans.slice(0, -1).flatMap((span) => [span, " "]));
  for (const panel of panels) panel.showProblem(problem, number);
  markInList(number);
}

function show(wanted) {
  const before = view.problem;
  view = completed(wanted);
  const { problem, step, steps, layer } = view;
  if (problem !== before) showProblem(problem);
  for (const panel of panels) panel.showMoment(view);
  Object.assign(byId("step"), { max: steps, value: step });
  Object.assign(byId("layer"), { max: deepest, value: layer });
  byId("step-shown").textContent = `${step} of ${steps} written`;
  byId("layer-shown").textContent = layer ? `${layer} of ${deepest}` : "off";
  byId("belief-key").hidden = !layer;
  // A moment later, since browsers limit how often an address may change.
  clearTimeout(addressTimer);
  const address = `#${new URLSearchParams({ problem, step, layer })}`;
  addressTimer = setTimeout(() => history.replaceState(null, "", address), 150);
}

const showAddress = () => show(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));

byId("models").append(...panels.map((panel) => panel.element));
for (const name of ["step", "layer"]) {
  byId(name).addEventListener("input", (event) => show({ ...view, [name]: event.target.value }));
}
byId("whole").checked = matchMedia("(min-width: 50rem)").matches;
lightUpWithin(document.querySelector("main"));
window.addEventListener("hashchange", showAddress);
showAddress();
