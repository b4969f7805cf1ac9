// Draws a problem's dependency graph, marks a model's progress on it, and saves it.

import { html, svg } from "dom";
import { withArrowKeys } from "pointing";

const MARGIN = 14; // for the tags on the nodes' corners
const PALE = [255, 255, 255];
const DEEP = [8, 69, 148];
const SAVED_STYLES = [
  ...["fill", "stroke", "stroke-width", "stroke-dasharray"],
  ...["font-family", "font-size", "font-weight", "text-anchor"],
];

function drawEdge({ curve, tip, ends }, needed) {
  const [x, y] = curve.at(-1);
  const [dx, dy] = [0.45 * (tip[1] - y), 0.45 * (x - tip[0])];
  return svg(
    "g",
    { class: `edge${needed ? " needed" : ""}`, "data-node": ends[1] },
    svg("path", { d: `M${curve[0]} C${curve.slice(1).join(" ")}` }),
    svg("polygon", { points: `${tip} ${x + dx},${y + dy} ${x - dx},${y - dy}` }),
  );
}

function drawNode(node, number) {
  const { width, height, distance } = node;
  const box = (grown, name) =>
    svg("rect", {
      class: name,
      x: -width / 2 - grown,
      y: -height / 2 - grown,
      width: width + 2 * grown,
      height: height + 2 * grown,
      rx: node.implicit ? 0 : 11 + grown,
    });
  const kinds = [distance === null ? "unneeded" : "needed", node.implicit ? "implicit" : "stated"];
  const place = `translate(${node.centre})`;
  return svg(
    "g",
    { class: `node ${kinds.join(" ")}`, "data-node": number, transform: place, role: "img" },
    svg("title", {}),
    ...(distance === 0 ? [box(4, "question")] : []),
    box(0, "box"),
    ...node.lines.map((line, row) => svg("text", { class: "label", y: 13 * row - 2 }, line)),
    svg("g", { class: "tags" }),
  );
}

export function drawGraph(problem) {
  const [width, height] = problem.size.map((length) => length + 2 * MARGIN);
  const isNeeded = (number) => problem.nodes[number].distance !== null;
  const nodes = problem.nodes.map(drawNode);
  const place = (number) => problem.nodes[number].centre;
  const inReadingOrder = [...nodes.keys()].sort(
    (a, b) => place(a)[1] - place(b)[1] || place(a)[0] - place(b)[0],
  );
  const graph = svg(
    "svg",
    { viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}`, width, height, role: "group" },
    ...problem.edges.map((edge) => drawEdge(edge, isNeeded(edge.ends[1]))),
    ...withArrowKeys(inReadingOrder.map((number) => nodes[number])),
  );
  graph.setAttribute("aria-label", "The dependency graph, with inputs above their users");
  return graph;
}

function drawTag(kind, text, x, y) {
  const width = 9 + 6.4 * text.length;
  const left = x < 0 ? x - 5 : x + 5 - width;
  return svg(
    "g",
    { class: `tag ${kind}`, transform: `translate(${left + width / 2},${y})` },
    svg("rect", { x: -width / 2, y: -7, width, height: 14, rx: 4 }),
    svg("text", { y: 3.5 }, text),
  );
}

function describe(node, { known, chance, wrong, belief }) {
  const role = node.distance ? `needed, at distance ${node.distance}` : "the question";
  const facts = [
    node.distance === null ? "not needed" : role,
    node.implicit && "implicit",
    known && `known from step ${known}`,
    chance && `probability ${chance} to come next`,
    wrong && "the first mistake",
    belief !== undefined && `the probe’s belief is ${belief} of 100`,
  ];
  return `${node.name}: ${facts.filter(Boolean).join("; ")}`;
}

/** Each node's `marks` may have the step it is `known` from, a `chance`, `wrong`, and a `belief`. */
export function markGraph(graph, problem, marks) {
  for (const element of graph.querySelectorAll(".node")) {
    const [node, own] = [problem.nodes, marks].map((each) => each[element.dataset.node]);
    const { known, chance, wrong, belief } = own;
    const [x, y] = [node.width / 2, node.height / 2];
    const tags = [
      known && drawTag("known", `${known}`, -x, -y),
      wrong && drawTag("wrong", `✗ ${chance ?? ""}`.trim(), x, -y),
      chance && !wrong && drawTag("ready", chance, x, -y),
      belief !== undefined && drawTag("belief", `${belief}`, x, y + 1),
    ];
    element.querySelector(".tags").replaceChildren(...tags.filter(Boolean));
    element.querySelector("title").textContent = describe(node, own);
    element.classList.toggle("known", Boolean(known));
    element.classList.toggle("ready", Boolean(chance && !known));
    element.classList.toggle("wrong", Boolean(wrong));
    element.classList.toggle("dark", belief > 62);
    const shade = PALE.map((pale, at) => Math.round(pale + ((DEEP[at] - pale) * belief) / 100));
    element.querySelector(".box").style.fill = belief === undefined ? "" : `rgb(${shade})`;
  }
}

/** With its styles as attributes, which every drawing program reads. */
export function saveGraph(graph, fileName) {
  const copy = graph.cloneNode(true);
  const shapes = [graph, copy].map((each) => each.querySelectorAll("rect, text, path, polygon"));
  shapes[0].forEach((shape, at) => {
    const style = getComputedStyle(shape);
    for (const name of SAVED_STYLES) shapes[1][at].setAttribute(name, style.getPropertyValue(name));
  });
  for (const each of copy.querySelectorAll("[style]")) each.removeAttribute("style");
  const file = new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" });
  html("a", { href: URL.createObjectURL(file), download: fileName }).click();
}
