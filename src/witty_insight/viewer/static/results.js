// Keeps the results under a form of filters up to date, and the form true to them.
import { morphChildren, parsed } from "./morph.js";
import { poll } from "./polling.js";
import { get } from "./status.js";

// A slow answer is asked for less often, so that an open page takes about this share of the server's time.
const SERVERS_SHARE = 0.1;
const LONGEST_PAUSE = 10_000;
const results = document.getElementById("results");

async function load(element, url, isSlow) {
  morphChildren(element, parsed(await get(url, isSlow)).getElementById(element.id));
}

// One slow answer, as while a recorder is busy, says little. So the quicker of the last two counts.
function timed(work) {
  let before = 0;
  return async () => {
    const began = performance.now();
    await work();
    const took = performance.now() - began;
    const pause = Math.min(took, before) / SERVERS_SHARE;
    before = took;
    return Math.min(pause, Math.max(took, LONGEST_PAUSE));
  };
}

async function refresh() {
  await load(results, location.href);
  results.dispatchEvent(new Event("change"));
}

// The savings take long to work out, so they are asked for only when the sums have changed.
async function refreshSavings() {
  const [savings, sums] = [document.getElementById("savings"), document.getElementById("day")?.textContent];
  if (!savings || savings.dataset.sums === sums) return;
  await load(savings, savings.dataset.source, true);
  savings.dataset.sums = sums;
}

// After Back, a browser shows what was typed last, above the results from before.
addEventListener("pageshow", () => document.querySelector(".filters").reset());

// The hits of a search should hold still while they are read.
if (results?.hasAttribute("data-live")) {
  poll(timed(refreshSavings), 500);
  setTimeout(() => poll(timed(refresh), 2000), 2000);
}
