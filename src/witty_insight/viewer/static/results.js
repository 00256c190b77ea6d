// Keeps the results under a form of filters up to date, and the form true to them.
import { morphChildren, parsed } from "./morph.js";
import { poll } from "./polling.js";
import { get, report } from "./status.js";

// A slow answer is asked for less often, so that an open page takes at most this share of the server's time.
const SERVERS_SHARE = 0.1;
const results = document.getElementById("results");

async function load(element, url) {
  morphChildren(element, parsed(await (await get(url)).text()).getElementById(element.id));
}

async function loadApart() {
  const element = results.querySelector("[data-source]");
  if (!element) return;
  const { source } = element.dataset;
  delete element.dataset.source;
  await load(element, source).catch((error) => report("savings", `The savings could not be loaded: ${error.message}.`));
}

async function refresh() {
  const began = performance.now();
  await load(results, location.href);
  results.dispatchEvent(new Event("change"));
  loadApart();
  return (performance.now() - began) / SERVERS_SHARE;
}

// After Back, a browser shows what was typed last, above the results from before.
addEventListener("pageshow", () => document.querySelector(".filters").reset());

// The hits of a search should hold still while they are read.
if (results?.hasAttribute("data-live")) {
  loadApart();
  setTimeout(() => poll(refresh, 2000), 2000);
}
