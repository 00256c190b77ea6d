// Finds a text in the session, and opens the place where it is.
import { openAround, setOpen, wholeOf } from "./folds.js";
import { get, report } from "./status.js";

const MOST_MATCHES = 200;
// The start and the end of a long text repeat its whole.
const SEARCHED = ".step :is(pre:not(.long > pre), .label code, dt)";
const finder = document.getElementById("find");
let sought = finder.q.value.trim();

const patternOf = (text) => new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"), "gi");

function* rangesIn(block) {
  const texts = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
  let node = texts.nextNode();
  let passed = 0;
  const at = (offset) => {
    for (; offset > passed + node.length; node = texts.nextNode()) passed += node.length;
    return [node, offset - passed];
  };
  for (const { index, 0: match } of [...block.textContent.matchAll(patternOf(sought))].slice(0, MOST_MATCHES)) {
    const range = new Range();
    range.setStart(...at(index));
    range.setEnd(...at(index + match.length));
    yield range;
  }
}

export async function revealMatches(entry) {
  if (!sought) return;
  await Promise.all([...entry.querySelectorAll(".more")].map(wholeOf));
  const ranges = [];
  for (const block of entry.querySelectorAll(SEARCHED)) {
    if (ranges.length === ranges.push(...rangesIn(block))) continue;
    openAround(block);
    if (block.matches(".whole > *")) await setOpen(block.parentElement.nextElementSibling, true);
  }
  CSS.highlights?.set("match", new Highlight(...ranges));
  const top = ranges[0]?.getBoundingClientRect().top ?? 0;
  if (top < 0 || top > innerHeight - 60) scrollBy(0, top - innerHeight / 3);
}

function hitsInPage() {
  return [...document.querySelectorAll(".entry")].flatMap((entry) => {
    const text = [...entry.querySelectorAll(SEARCHED)].map((block) => block.textContent).join("\n");
    const at = text.search(patternOf(sought));
    const snippet = text.slice(Math.max(0, at - 60), at + 60).replace(/\s+/g, " ");
    return at < 0 ? [] : [{ anchor: entry.id, step_id: entry.querySelector(".anchor").textContent, snippet }];
  });
}

async function listMatches() {
  const { id, offline } = document.getElementById("session").dataset;
  const asked = new URLSearchParams({ session: id, q: sought, limit: MOST_MATCHES + 1 });
  let hits = [];
  try {
    if (sought) hits = offline === undefined ? await (await get(`/api/search?${asked}`)).json() : hitsInPage();
    report("search", "");
  } catch (error) {
    return report("search", `The search failed: ${error.message}.`);
  }
  const count = hits.length > MOST_MATCHES ? `The first ${MOST_MATCHES} steps` : `${hits.length} step(s)`;
  const links = hits.slice(0, MOST_MATCHES).map(({ anchor, step_id, snippet }) => {
    const from = Math.max(0, snippet.search(patternOf(sought)) - 12);
    const textContent = `${step_id}: ${from ? "…" : ""}${snippet.slice(from)}`;
    return Object.assign(document.createElement("a"), { href: `#${anchor}`, textContent });
  });
  document.getElementById("matches").replaceChildren(sought && `${count} with this text`, ...links);
  return links[0];
}

finder.addEventListener("submit", async (event) => {
  event.preventDefault();
  sought = finder.q.value.trim();
  CSS.highlights?.clear();
  (await listMatches())?.click();
});
if (sought) listMatches();
