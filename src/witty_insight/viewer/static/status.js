// Tells the reader what is wrong with the page. Each cause has one message at most, and an empty one ends it.
const problems = new Map();

export function report(cause, message) {
  problems.set(cause, message);
  const status = document.getElementById("status");
  status.textContent = [...problems.values()].join(" ").trim();
  status.hidden = !status.textContent;
}

export async function get(url) {
  const response = await fetch(url).catch(() => Promise.reject(new Error("the server does not answer")));
  if (response.status === 401) throw new Error("the server wants its token; reload the page to log in");
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return response;
}
