// One model's column: its verdict, its solution, its graph, and its choices.

import { byId, counted, html, percent } from "dom";
import { drawGraph, markGraph, saveGraph } from "graph";
import { reveal, withArrowKeys } from "pointing";
import { fillProbeTable, probedAt, trustIn } from "probe";

const STATUSES = { ready: "", "not ready": ", but not ready", known: ", and known already" };

/** The slider stops at the first mistake, or else at the ending. */
export const lastStep = (solution) => solution.choices.length - 1;

function verdictOf({ mistake, explanation, unnecessary, choices }) {
  if (mistake) {
    return [html("strong", {}, `✗ Step ${choices.length}, ${mistake}. `), explanation];
  }
  const extra = unnecessary ? ` It has ${counted(unnecessary, "unnecessary parameter")}.` : "";
  return [html("strong", {}, "✓ Right."), extra];
}

function drawStep({ text, node, kind }, place, goTo) {
  const words = text || (kind === "wrong" ? "[nothing more]" : "[end]");
  const step = html("span", { class: `step ${kind}`, "data-node": node, role: "button" });
  step.append(html("sup", {}, kind === "wrong" ? `✗ ${place + 1}` : place + 1), words);
  step.addEventListener("click", () => goTo(place));
  step.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    goTo(place);
  });
  return step;
}

function marksAt(problem, solution, step, beliefs) {
  const marks = problem.nodes.map((_, node) => ({ belief: beliefs?.[node] ?? undefined }));
  const mark = (node, facts) => node === null || Object.assign(marks[node], facts);
  solution.steps.slice(0, step).forEach(({ node, kind }, place) => {
    if (kind === "right") mark(node, { known: marks[node]?.known ?? place + 1 });
  });
  for (const { node, status, taken, chance } of solution.choices[step]) {
    const isWrong = taken && solution.steps[step].kind === "wrong";
    if (status === "ready" || isWrong) mark(node, { chance: percent(chance), wrong: isWrong });
  }
  return marks;
}

function choiceRows(choices) {
  const row = (attributes, name, status, chance) =>
    html(
      "tr",
      attributes,
      html("td", {}, name),
      html("td", {}, status),
      html("td", { class: "number" }, percent(chance)),
    );
  const isWhole = choices.every((each) => each.chance !== null);
  const rest = isWhole ? 1 - choices.reduce((sum, each) => sum + each.chance, 0) : null;
  return [
    ...choices.map(({ name, node, needed, status, taken, chance }) =>
      row(
        { "data-node": node, class: taken ? "taken" : null },
        taken ? `${name} (chosen)` : name,
        `${needed ? "needed" : "not needed"}${STATUSES[status]}`,
        chance,
      ),
    ),
    row({}, "Anything else, or the end", "", rest),
  ];
}

export class Panel {
  constructor(model, goToStep) {
    this.model = model;
    this.goToStep = goToStep;
    this.element = byId("panel").content.firstElementChild.cloneNode(true);
    this.part("name").textContent = model.name;
    this.part("about").textContent = model.about;
    this.part("save").addEventListener("click", () => saveGraph(this.graph, this.fileName));
    fillProbeTable(this.element, model.probe);
  }

  part(name) {
    return this.element.querySelector(`.${name}`);
  }

  showProblem(problem, number) {
    this.problem = problem;
    this.solution = this.model.solutions[number - 1];
    this.graph = drawGraph(problem);
    this.steps = this.solution.steps.map((step, place) => drawStep(step, place, this.goToStep));
    this.part("verdict").replaceChildren(...verdictOf(this.solution));
    this.part("verdict").classList.toggle("wrong", Boolean(this.solution.mistake));
    this.part("solution").replaceChildren(...withArrowKeys(this.steps).flatMap((x) => [x, " "]));
    this.part("graph").replaceChildren(this.graph);
    reveal(this.graph.querySelector(".question"));
  }

  /** A shorter solution or a shallower model stays at its last step or layer. */
  showMoment(view) {
    const { probe, name } = this.model;
    const step = Math.min(view.step, lastStep(this.solution));
    const at = probedAt(probe, view.layer);
    const beliefs = this.solution.beliefs?.[at];
    markGraph(this.graph, this.problem, marksAt(this.problem, this.solution, step, beliefs));
    this.steps.forEach((each, place) => {
      each.classList.toggle("next", place === step);
    });
    reveal(this.steps[step]);
    this.part("choices").caption.textContent = `After ${counted(step, "step")}`;
    this.part("choices").tBodies[0].replaceChildren(...choiceRows(this.solution.choices[step]));
    for (const row of this.part("probe").tBodies[0].rows) {
      row.classList.toggle("taken", Number(row.dataset.layer) === probe.layers[at]);
    }
    const trust = beliefs ? trustIn(probe, at) : "The probe knows no structure like this one.";
    this.part("trust").textContent = at < 0 ? "" : trust;
    this.fileName = `${name}-problem-${view.problem}-step-${step}-layer-${probe.layers[at] ?? 0}.svg`;
  }
}
