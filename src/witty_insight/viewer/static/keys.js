// Keys that step through a session.
import { choose, isVisible } from "./place.js";
import { loading, report } from "./status.js";

const MOVES = { j: [".step", 1], k: [".step", -1], n: [".has-finding", 1], p: [".has-finding", -1] };
let moving = Promise.resolve();

// A step that the reader has scrolled away from is no longer the chosen one.
function chosenStep() {
  const step = document.activeElement.closest(".step");
  return step && isVisible(step) ? step : null;
}

// The entries of steps, and the notes that stand for those not loaded yet, from the reader's place on.
function beyond(direction) {
  const all = [...document.getElementById("steps").children];
  const chosen = all.indexOf(chosenStep()?.closest(".entry"));
  const isBeyond = (element, at) => {
    if (chosen >= 0) return (at - chosen) * direction > 0;
    const { top, bottom } = (element.querySelector(".step") ?? element).getBoundingClientRect();
    return (direction > 0 && element.matches(".waiting") ? bottom : top) * direction > 0;
  };
  return direction > 0 ? all.filter(isBeyond) : all.filter(isBeyond).reverse();
}

// What is not loaded may hold the next step of that kind, so it is loaded, and never passed over.
async function moveTo(selector, direction) {
  for (;;) {
    const next = beyond(direction).find((element) => loading.lacks(element) || element.querySelector(selector));
    if (!next || !loading.lacks(next)) return next && choose(next);
    await loading.pageOf(next);
  }
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input:not([type=checkbox])")) return;
  if (Object.hasOwn(MOVES, event.key)) {
    const failed = (error) => report("place", `The step could not be loaded: ${error.message}.`);
    moving = moving.then(() => moveTo(...MOVES[event.key])).catch(failed);
  } else if (event.key === "o") {
    const folds = [...((chosenStep() ?? beyond(1)[0])?.querySelectorAll("details:not(.more)") ?? [])];
    const open = folds.some((fold) => !fold.open);
    for (const fold of folds) fold.open = open;
  } else if (event.key === "/") {
    event.preventDefault();
    document.getElementById("find").q.select();
  }
});
