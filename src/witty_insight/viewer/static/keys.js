// Keys that step through a session.
import { choose, isVisible } from "./place.js";

const MOVES = { j: [".step", 1], k: [".step", -1], n: [".has-finding", 1], p: [".has-finding", -1] };

// A step that the reader has scrolled away from is no longer the chosen one.
function chosenStep() {
  const step = document.activeElement.closest(".step");
  return step && isVisible(step) ? step : null;
}

function neighbour(selector, direction) {
  const topOf = (step) => step.getBoundingClientRect().top;
  const chosen = chosenStep();
  const from = chosen ? topOf(chosen) : 0;
  const beyond = [...document.querySelectorAll(`${selector}, .waiting`)].filter((step) => (topOf(step) - from) * direction > 0);
  return beyond.at(direction > 0 ? 0 : -1);
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input:not([type=checkbox])")) return;
  if (Object.hasOwn(MOVES, event.key)) {
    const step = neighbour(...MOVES[event.key]);
    if (step?.matches(".step")) choose(step.closest(".entry"));
    else step?.scrollIntoView();
  } else if (event.key === "o") {
    const folds = [...((chosenStep() ?? neighbour(".step", 1))?.querySelectorAll("details") ?? [])];
    const open = folds.some((fold) => !fold.open);
    for (const fold of folds) fold.open = open;
  } else if (event.key === "/") {
    event.preventDefault();
    document.getElementById("find").q.select();
  }
});
