// Asks the server, and tells the reader what is wrong with the page.
// Each cause has one message at most, and an empty one ends it.
const problems = new Map();
const SLOW_SECONDS = 10;
const GIVEN_UP_SECONDS = 120;

export function report(cause, message) {
  if (message) problems.set(cause, message);
  else problems.delete(cause);
  const status = document.getElementById("status");
  status.textContent = [...new Set(problems.values())].join(" ");
  status.hidden = !status.textContent;
}

// session.js fills these in. A page that is whole from the start has nothing to wait for.
export const loading = { place: async () => {}, lacks: () => false, pageOf: async () => {}, all: null };

async function answerTo(url, signal) {
  const unanswered = () => Promise.reject(new Error("the server does not answer"));
  const response = await fetch(url, { signal }).catch(unanswered);
  if (response.status === 401) throw new Error("the server wants its token; reload the page to log in");
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return response.text().catch(unanswered);
}

// Gives the text of the answer. A slow server is reported and still waited for. Work that is known to be slow has no limit.
export async function get(url, isSlow = false) {
  if (isSlow) return answerTo(url);
  const timer = setTimeout(() => report(timer, `The server has not answered for ${SLOW_SECONDS} seconds.`), SLOW_SECONDS * 1000);
  try {
    return await answerTo(url, AbortSignal.timeout(GIVEN_UP_SECONDS * 1000));
  } finally {
    clearTimeout(timer);
    report(timer, "");
  }
}
