// Finds a text in what the page shows, and goes from match to match.
// The server searches the long texts of which the page has only the start and the end.
import { hasWhole, loadWhole, openAround } from "./folds.js";
import { get, loading, report } from "./status.js";

const SEARCHED = ":is(.long, pre, p, dt, h3, header > b, .badge, summary > code):not(.long *, p *)";
const HIGHLIGHTED_AROUND = 100;
const finder = document.getElementById("find");
const turns = document.getElementById("turns");
let sought = finder.q.value.trim();
// Each block of text that has a match, with their count. Then the match that the reader is at.
let found = [];
let current = null;

// JSON's escapes are passed over. `matches_in` in text.py has the same rule.
function pattern() {
  const literal = sought.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll("\\\\", "\\\\{1,2}").replaceAll('"', '\\\\?"');
  return new RegExp(literal.replace(/\s+/g, "\\s+"), "giu");
}

const moreOf = (block) => (block.matches(".long") ? block.querySelector(".more") : null);
const textOf = (block) => moreOf(block)?.previousElementSibling ?? block;

function rangesIn(block, from, to) {
  const texts = document.createTreeWalker(textOf(block), NodeFilter.SHOW_TEXT);
  let node = texts.nextNode();
  let passed = 0;
  const at = (offset) => {
    for (; offset > passed + node.length; node = texts.nextNode()) passed += node.length;
    return [node, offset - passed];
  };
  return [...textOf(block).textContent.matchAll(pattern())].slice(from, to).map(({ index, 0: match }) => {
    const range = new Range();
    range.setStart(...at(index));
    range.setEnd(...at(index + match.length));
    return range;
  });
}

function showCount() {
  const sum = (some) => some.reduce((total, { count }) => total + count, 0);
  const [all, at] = [sum(found), found.findIndex(({ block }) => block === current?.block)];
  const place = at < 0 ? "" : `${(sum(found.slice(0, at)) + current.number + 1).toLocaleString("en")} of `;
  turns.firstChild.value = `${place}${all.toLocaleString("en")} ${all === 1 ? "match" : "matches"}`;
}

async function showMatch(block, number) {
  current = { block, number };
  const more = moreOf(block);
  if (more) await loadWhole(more);
  openAround(more ?? block);
  const from = Math.max(0, number - HIGHLIGHTED_AROUND);
  const ranges = rangesIn(block, from, number + HIGHLIGHTED_AROUND);
  const beside = [...(block.closest(".entry")?.querySelectorAll(SEARCHED) ?? [])].filter((other) => other !== block);
  const range = ranges[number - from];
  CSS.highlights?.set("match", new Highlight(...ranges, ...beside.flatMap((other) => rangesIn(other, 0, HIGHLIGHTED_AROUND))));
  CSS.highlights?.set("current", new Highlight(...(range ? [range] : [])));
  const { top } = (range ?? block).getBoundingClientRect();
  if (top < 0 || top > innerHeight - 100) scrollBy(0, top - innerHeight / 3);
  showCount();
}

function turn(direction) {
  const at = found.findIndex(({ block }) => block === current?.block);
  const number = current?.number + direction;
  if (at >= 0 && number >= 0 && number < found[at].count) return showMatch(current.block, number);
  const next = found.at(at < 0 ? Math.min(direction, 0) : (at + direction) % found.length);
  return next && showMatch(next.block, direction > 0 ? 0 : next.count - 1);
}

export async function revealMatches(entry) {
  if (!sought) return;
  await Promise.all([...entry.querySelectorAll(".more")].map((more) => loadWhole(more)));
  const first = [...entry.querySelectorAll(SEARCHED)].find((block) => pattern().test(textOf(block).textContent));
  if (first) await showMatch(first, 0);
}

export async function listMatches() {
  const [asked, { id, offline }] = [sought, document.getElementById("session").dataset];
  let elsewhere = {};
  try {
    if (sought && offline === undefined) elsewhere = JSON.parse(await get(`/sessions/${id}/matches?${new URLSearchParams({ q: sought })}`));
    report("search", "");
  } catch (error) {
    report("search", `Long texts could not be searched: ${error.message}.`);
  }
  if (asked !== sought) return;
  const blocks = sought ? ["#steps", "#definitions"].flatMap((part) => [...document.querySelectorAll(`${part} ${SEARCHED}`)]) : [];
  const wanted = pattern();
  const matchesIn = ({ textContent: text }) => [text.match(wanted)?.length, text.substr(Math.max(0, text.search(wanted) - 12), 80)];
  found = blocks.flatMap((block) => {
    const [count, snippet] = moreOf(block) && !hasWhole(moreOf(block)) ? (elsewhere[block.id] ?? []) : matchesIn(textOf(block));
    return count ? [{ block, count, snippet }] : [];
  });
  const links = new DocumentFragment();
  for (const [entry, [{ snippet }]] of Map.groupBy(found, ({ block }) => block.closest(".entry, #definitions > details"))) {
    const textContent = `${entry.querySelector(".anchor, summary").textContent}: ${snippet.replace(/\s+/g, " ")}`;
    links.append(Object.assign(document.createElement("a"), { href: `#${entry.id}`, textContent }));
  }
  const list = document.getElementById("matches");
  if (list.textContent !== links.textContent) list.replaceChildren(links);
  turns.hidden = !sought;
  showCount();
}

async function seek(direction) {
  if (sought !== finder.q.value.trim()) {
    [sought, found, current] = [finder.q.value.trim(), [], null];
    CSS.highlights?.clear();
    turns.hidden = !sought;
    turns.firstChild.value = "Searching…";
  }
  await loading.all;
  if (!found.length) await listMatches();
  await turn(direction);
}

finder.addEventListener("submit", (event) => event.preventDefault());
finder.q.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && seek(event.shiftKey ? -1 : 1));
finder.q.addEventListener("input", () => finder.q.value || seek(1));
turns.addEventListener("click", ({ target }) => target.matches("button") && seek(Number(target.value)));
