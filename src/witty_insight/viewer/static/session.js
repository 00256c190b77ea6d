// Fetches the rest of a long session, starting with what the reader is looking at, and keeps a running one up to date.
import { arrange, morph, morphChildren, parsed } from "./morph.js";
import { arrive, isVisible, keepingPlace, loading } from "./place.js";
import { poll } from "./polling.js";
import { get } from "./status.js";

const session = document.getElementById("session");
const steps = document.getElementById("steps");
const base = `/sessions/${session.dataset.id}`;

// The elements of each page of steps. Once a page is loaded, its first element has its mark.
const pages = [];
for (const element of steps.children) (pages[element.dataset.page] ??= []).push(element);
const marks = Array.from(pages, (elements) => elements?.[0].dataset.mark);

const fetchPage = async (query) => [...parsed(await (await get(`${base}/steps?${query}`)).text()).children];

function show(fetched, count = pages.length) {
  const last = steps.lastElementChild;
  const isAtEnd = last.matches(".waiting") && scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 8;
  keepingPlace(() => {
    pages.length = marks.length = count;
    for (const elements of fetched.filter((some) => some.length)) {
      const { page, mark } = elements[0].dataset;
      marks[page] = mark;
      pages[page] = elements.map((fresh) => morph(document.getElementById(fresh.id) ?? fresh, fresh));
    }
    arrange(steps, pages.flat());
  });
  if (isAtEnd || document.getElementById("follow").checked) scrollTo(0, document.body.scrollHeight);
}

// The first screen's numbers may yet change, and a step may have been recorded since the page was loaded.
loading.step = async (id) => {
  if (!marks[document.getElementById(id)?.closest(".entry").dataset.page]) show([await fetchPage(`at=${id}`)]);
};

function nextToLoad(count) {
  const waiting = [...Array(count).keys()].filter((number) => !marks[number]);
  return waiting.find((number) => pages[number]?.some(isVisible)) ?? waiting[0];
}

async function refresh() {
  if (!marks.at(-1)) show([await fetchPage("at=end")]);
  const response = await get(`${base}/parts?known=${session.dataset.mark}`);
  if (response.status === 204) return;
  const news = await response.json();
  // Steps move from one page to the next, so those that changed are shown at one moment.
  const changed = [];
  for (const [number, mark] of news.pages.entries()) {
    if ((marks[number] && marks[number] !== mark) || number >= pages.length) changed.push(await fetchPage(`page=${number}`));
  }
  keepingPlace(() => {
    for (const [id, html] of Object.entries(news.parts)) morphChildren(document.getElementById(id), parsed(html));
  });
  show(changed, news.pages.length);
  for (let number; (number = nextToLoad(news.pages.length)) !== undefined; marks[number] ||= "empty") {
    show([await fetchPage(`page=${number}`)]);
  }
  session.dataset.mark = news.mark;
}

// An address such as /sessions/last would soon mean another session.
history.replaceState(history.state, "", base + location.search + location.hash);
arrive().then(() => poll(refresh, 1000));
