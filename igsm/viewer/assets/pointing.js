// Lights up a parameter wherever it stands: its sentence, its node and its step.

const MOVES = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

/** Gives the items one stop for Tab, and moves among them by the arrow keys. */
export function withArrowKeys(items) {
  items.forEach((item, place) => {
    item.setAttribute("tabindex", place ? -1 : 0);
    item.addEventListener("keydown", (event) => {
      if (!(event.key in MOVES) || event.altKey || event.metaKey) return;
      event.preventDefault();
      items[place + MOVES[event.key]]?.focus();
    });
  });
  return items;
}

/** Scrolls its own box, and never the page, which would move from under the pointer. */
export function reveal(item) {
  const box = item.closest(".text, .graph");
  if (!box) return;
  const [outer, inner] = [box, item].map((each) => each.getBoundingClientRect());
  const excess = (start, end) =>
    Math.min(inner[start] - outer[start] - 8, Math.max(0, inner[end] - outer[end] + 8));
  box.scrollBy(excess("left", "right"), excess("top", "bottom"));
}

export function lightUpWithin(root) {
  function light(target) {
    const node = target?.closest("[data-node]")?.dataset.node;
    for (const each of root.querySelectorAll("[data-node]")) {
      const lit = each.classList.toggle("lit", each.dataset.node === node);
      const isElsewhere = lit && !each.closest(".text, .graph")?.contains(target);
      if (isElsewhere && !each.matches(".edge")) reveal(each);
    }
  }
  for (const kind of ["pointerover", "focusin"]) {
    root.addEventListener(kind, (event) => light(event.target));
  }
  for (const kind of ["pointerleave", "focusout"]) root.addEventListener(kind, () => light(null));
}
