// The list of problems, and its filters.

import { byId, counted, html } from "dom";

const DISTRACTORS = [
  [0, 0],
  [1, 5],
  [6, 10],
  [11, Number.POSITIVE_INFINITY],
];

function verdictTests(models) {
  const right = ({ mistakes }) => mistakes.filter((each) => !each).length;
  if (models.length === 1)
    return [
      ["right", right],
      ["wrong", (row) => !right(row)],
    ];
  const only = ({ name }, at) => [
    `only ${name} is right`,
    (row) => right(row) === 1 && !row.mistakes[at],
  ];
  return [
    ["both are right", (row) => right(row) === 2],
    ["only one model is right", (row) => right(row) === 1],
    ...models.map(only),
    ["both are wrong", (row) => !right(row)],
  ];
}

function rangeTest([least, most]) {
  const label = Number.isFinite(most) ? `${least} to ${most}` : `${least} or more`;
  return [most ? label : "none", (row) => least <= row.distractors && row.distractors <= most];
}

/** For each filter, its choices as a label and a test of a row. */
function testsOf(rows, models) {
  const distinct = (values) => [...new Set(values)].filter((value) => value !== null);
  const mistakes = distinct(rows.flatMap((row) => row.mistakes)).sort();
  const ops = distinct(rows.map((row) => row.op)).sort((a, b) => a - b);
  return {
    verdict: verdictTests(models),
    mistake: mistakes.map((kind) => [kind, (row) => row.mistakes.includes(kind)]),
    op: ops.map((op) => [`${op}`, (row) => row.op === op]),
    distractors: DISTRACTORS.map(rangeTest),
  };
}

export const sizesOf = ({ op, distractors }) =>
  `${op === null ? "" : `op ${op}, `}${counted(distractors, "distractor")}`;

/** Returns a function that marks the problem in view. `choose` is called with another's number. */
export function makeList({ problems, models }, choose) {
  const rows = problems.map((problem, at) => ({
    ...problem,
    number: at + 1,
    mistakes: models.map((model) => model.solutions[at].mistake),
  }));
  const [list, form, tests] = [byId("problems"), byId("filters"), testsOf(rows, models)];
  let inView = 0;

  function fill() {
    const passes = (row) =>
      [...form.elements].every(
        (x) => !x.selectedIndex || tests[x.name][x.selectedIndex - 1][1](row),
      );
    const shown = rows.filter(passes);
    const marks = (row) => row.mistakes.map((mistake) => (mistake ? "✗" : "✓")).join(" ");
    list.replaceChildren(
      ...shown.map((x) =>
        html("option", { value: x.number }, `${marks(x)}  ${x.number}: ${sizesOf(x)}`),
      ),
    );
    list.value = inView;
    byId("shown").textContent = `${shown.length} of ${counted(rows.length, "problem")}`;
    return shown;
  }

  for (const filter of form.elements) {
    const labels = ["any", ...tests[filter.name].map(([label]) => label)];
    filter.append(...labels.map((label) => html("option", {}, label)));
  }
  form.addEventListener("change", () => {
    const [first] = fill();
    if (first && !list.value) choose(first.number);
  });
  list.addEventListener("change", () => choose(Number(list.value)));
  fill();
  return (number) => {
    inView = number;
    list.value = number;
  };
}
