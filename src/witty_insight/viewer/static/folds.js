// What the reader can open: folds, long texts, images and replies as written.
import { get, report } from "./status.js";

export const OPENED = "details[open], [aria-pressed=true]";

// Whether the page has the whole of this long text, as it is now.
export const hasWhole = (more) => more.dataset.source === (more.previousElementSibling.dataset.source ?? "");

export async function loadWhole(more, changing = (change) => change()) {
  const [whole, source] = [more.previousElementSibling, more.dataset.source];
  try {
    const html = hasWhole(more) || (await get(source));
    if (!hasWhole(more)) changing(() => (Object.assign(whole, { innerHTML: html }).dataset.source = source));
    report("text", "");
  } catch (error) {
    report("text", `The text could not be loaded: ${error.message}.`);
  }
}

export function setOpen(control, isOpen) {
  if (control.matches("details")) control.open = isOpen;
  else control.setAttribute("aria-pressed", isOpen);
}

export function openAround(element) {
  for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}

document.addEventListener("click", async (event) => {
  const control = event.target.closest(".more, [aria-pressed]");
  if (!control) return;
  event.preventDefault();
  const opens = !control.matches(OPENED);
  // What opens grows downwards from its start. What closes leaves its control under the pointer.
  const steady = opens ? control.parentElement : control;
  if (control.matches(".more")) await loadWhole(control);
  const top = steady.getBoundingClientRect().top;
  setOpen(control, opens);
  scrollBy(0, steady.getBoundingClientRect().top - top);
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && document.querySelector(".picture[aria-pressed=true]")?.click());
