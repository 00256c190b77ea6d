// What the reader can open: folds, long texts, images and replies as written.
import { get, report } from "./status.js";

const stateOf = (control) => (control.matches(".more") ? "aria-expanded" : "aria-pressed");

export const OPENED = "details[open], [aria-expanded=true], [aria-pressed=true]";

export async function wholeOf(more) {
  const whole = more.previousElementSibling;
  try {
    if (!whole.firstChild) whole.innerHTML = await (await get(more.href)).text();
    report("text", "");
  } catch (error) {
    report("text", `The text could not be loaded: ${error.message}.`);
  }
  return whole;
}

export async function setOpen(control, isOpen) {
  if (control.matches("details")) control.open = isOpen;
  else if (!control.matches(".more") || (await wholeOf(control)).firstChild) control.setAttribute(stateOf(control), isOpen);
}

export function openAround(element) {
  for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}

document.addEventListener("click", async (event) => {
  const control = event.target.closest(".more, [aria-pressed]");
  if (!control || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const opens = !control.matches(OPENED);
  // What opens grows downwards from its start. What closes leaves its control under the pointer.
  const steady = opens ? control.parentElement : control;
  if (control.matches(".more")) await wholeOf(control);
  const top = steady.getBoundingClientRect().top;
  await setOpen(control, opens);
  scrollBy(0, steady.getBoundingClientRect().top - top);
});
