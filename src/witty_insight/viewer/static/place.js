// Goes to the step in the address, and keeps the reader's place through updates, a reload and Back.
import { OPENED, loadWhole, openAround, setOpen } from "./folds.js";
import { revealMatches } from "./matches.js";
import { loading, report } from "./status.js";

const PLACES = "#summary, #findings, #charts, #results, #steps > *";
const STEP = /^(at|step)-/;
// Until the page is where it should be, where it is says nothing.
let arrivals = 0;
let saving;
// The ids of what was open before a reload, and is not in the page again yet.
let toReopen = [];

export function isVisible(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 1 && top < innerHeight;
}

function placeOnScreen() {
  return [...document.querySelectorAll(PLACES)].find((element) => !element.matches(".waiting") && isVisible(element));
}

export function keepingPlace(change) {
  const focused = document.activeElement.closest(PLACES);
  const steady = focused && isVisible(focused) ? focused : scrollY > 0 && placeOnScreen();
  const top = steady && steady.getBoundingClientRect().top;
  change();
  const shift = steady?.isConnected ? steady.getBoundingClientRect().top - top : 0;
  if (Math.abs(shift) >= 1) scrollBy(0, shift);
}

// Follows each change to the page: opens again what has come back, and renews the long texts that are open.
export async function reopen() {
  const controls = toReopen.map((id) => document.getElementById(id)).filter(Boolean);
  const texts = [...controls.filter((one) => one.matches(".more")), ...document.querySelectorAll(".more[open]")];
  await Promise.all(texts.map((more) => loadWhole(more, keepingPlace)));
  toReopen = toReopen.filter((id) => !controls.some((control) => control.id === id));
  if (controls.length) keepingPlace(() => controls.forEach((control) => setOpen(control, true)));
}

export function choose(entry) {
  if (location.hash !== `#${entry.id}`) location.replace(`#${entry.id}`);
  entry.scrollIntoView();
  entry.querySelector(".step")?.focus({ preventScroll: true });
}

async function goTo(id, saved) {
  toReopen = saved?.opened ?? toReopen;
  if (id) await loading.place(id, STEP.test(id));
  await reopen();
  const element = document.getElementById(id);
  report("place", element || !STEP.test(id) ? "" : "The step of this link is not in the session.");
  if (!element) return;
  if (saved) {
    scrollBy(0, element.getBoundingClientRect().top - saved.top);
  } else if (STEP.test(id)) {
    choose(element.closest(".entry"));
    await revealMatches(element.closest(".entry"));
  } else {
    openAround(element);
    if (element.matches("#definitions > *")) await revealMatches(element);
  }
}

export async function arrive() {
  arrivals++;
  try {
    await goTo(history.state?.id ?? location.hash.slice(1), history.state);
  } catch (error) {
    report("place", `The step could not be loaded: ${error.message}.`);
  } finally {
    arrivals--;
  }
}

function save() {
  clearTimeout(saving);
  const element = !arrivals && placeOnScreen();
  if (!element) return;
  const opened = [...toReopen, ...[...document.querySelectorAll(OPENED)].map((control) => control.id)];
  history.replaceState({ id: element.id, top: element.getBoundingClientRect().top, opened }, "");
}

// The browser would restore a number of pixels, in a page that has not loaded as much.
history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  clearTimeout(saving);
  saving = setTimeout(save, 150);
});
addEventListener("beforeunload", save);
addEventListener("popstate", () => clearTimeout(saving));
addEventListener("hashchange", arrive);
// A browser gives the focus to whatever the address names, which is the frame around a step.
document.addEventListener("focusin", ({ target }) => target.matches(".entry") && target.querySelector(".step").focus({ preventScroll: true }));
document.addEventListener("click", (event) => {
  const target = event.target.closest("a")?.getAttribute("href");
  if (!target) return;
  save();
  if (target !== location.hash) return;
  // The address does not change, so no event would follow.
  event.preventDefault();
  history.replaceState(null, "");
  arrive();
});
