// Fetches the rest of a long session, starting with what the reader is looking at, and keeps a running one up to date.
import { listMatches } from "./matches.js";
import { arrange, morph, morphChildren, parsed } from "./morph.js";
import { arrive, isVisible, keepingPlace, reopen } from "./place.js";
import { poll } from "./polling.js";
import { get, loading } from "./status.js";

const session = document.getElementById("session");
const steps = document.getElementById("steps");
const follow = document.getElementById("follow");
const base = `/sessions/${session.dataset.id}`;

// The elements of each page of steps. Once a page is loaded, its first element has its mark.
const pages = [];
for (const element of steps.children) (pages[element.dataset.page] ??= []).push(element);
const marks = Array.from(pages, (elements) => elements?.[0].dataset.mark);

const fetchPage = async (query) => [...parsed(await get(`${base}/steps?${query}`)).children];
const isAtEnd = () => innerHeight + scrollY >= document.body.scrollHeight - 8;
const toEnd = () => scrollTo(0, document.body.scrollHeight);

function show(fetched, count = pages.length) {
  const wantsEnd = steps.lastElementChild.matches(".waiting") && scrollY > 0 && isAtEnd();
  const readWhole = [...steps.querySelectorAll("details[open]:has(> pre):not(:has(> .long))")];
  keepingPlace(() => {
    pages.length = marks.length = count;
    for (const elements of fetched.filter((some) => some.length)) {
      const { page, mark } = elements[0].dataset;
      marks[page] = mark;
      pages[page] = elements.map((fresh) => morph(document.getElementById(fresh.id) ?? fresh, fresh));
    }
    arrange(steps, pages.flat());
    // A text that has grown long while it was read is not folded.
    for (const fold of readWhole) fold.querySelector(":scope > .long > .more")?.setAttribute("open", "");
  });
  if (wantsEnd || follow.checked) toEnd();
  reopen();
}

function showParts(parts) {
  keepingPlace(() => {
    for (const [id, html] of Object.entries(parts)) morphChildren(document.getElementById(id), parsed(html));
  });
}

// The first screen has no findings in its steps and only some above them, and its numbers may yet change.
loading.lacks = (element) => !marks[element?.dataset.page];
loading.pageOf = async ({ dataset: { page } }) => {
  show([await fetchPage(`page=${page}`)]);
  marks[page] ||= "empty";
};
loading.place = async (id, isStep) => {
  if (!isStep && !session.dataset.mark) showParts(JSON.parse(await get(`${base}/parts`)).parts);
  // The step may also have been recorded since the page was loaded.
  if (isStep && loading.lacks(document.getElementById(id)?.closest(".entry"))) show([await fetchPage(`at=${id}`)]);
};

function nextToLoad(count) {
  const waiting = [...Array(count).keys()].filter((number) => !marks[number]);
  return waiting.find((number) => pages[number]?.some(isVisible)) ?? waiting[0];
}

async function refresh() {
  if (!marks.at(-1)) show([await fetchPage("at=end")]);
  const answer = await get(`${base}/parts?known=${session.dataset.mark}`);
  if (!answer) return;
  const news = JSON.parse(answer);
  // Steps move from one page to the next, so those that changed are shown at one moment.
  const changed = [];
  for (const [number, mark] of news.pages.entries()) {
    if ((marks[number] && marks[number] !== mark) || number >= pages.length) changed.push(await fetchPage(`page=${number}`));
  }
  showParts(news.parts);
  show(changed, news.pages.length);
  for (let page; (page = nextToLoad(news.pages.length)) !== undefined; ) await loading.pageOf({ dataset: { page } });
  session.dataset.mark = news.mark;
  await listMatches();
}

let scrolledTo = scrollY;
addEventListener("scroll", () => {
  if (scrollY < scrolledTo && !isAtEnd()) follow.checked = false;
  scrolledTo = scrollY;
});
follow.addEventListener("change", () => follow.checked && toEnd());

// An address such as /sessions/last would soon mean another session.
history.replaceState(history.state, "", base + location.search + location.hash);
const { promise, resolve } = Promise.withResolvers();
loading.all = promise;
if (session.dataset.mark) listMatches().then(resolve);
arrive().then(() => poll(() => refresh().then(resolve), 1000));
