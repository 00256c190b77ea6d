// Remembers the sessions that are ticked for comparing, across pages and filters.
const results = document.getElementById("results");
const ticked = () => new Set(JSON.parse(sessionStorage.getItem("ticked") ?? "[]"));

function showTicks() {
  const ids = ticked();
  for (const box of results.querySelectorAll("[name=run]")) box.checked = ids.has(box.value);
  const clear = results.querySelector("[type=reset]");
  if (clear) Object.assign(clear, { hidden: !ids.size, textContent: `Clear the ${ids.size} chosen` });
}

function keep(ids) {
  sessionStorage.setItem("ticked", JSON.stringify([...ids]));
  showTicks();
}

results.addEventListener("change", ({ target }) => {
  const ids = ticked();
  if (target.name === "run") ids[target.checked ? "add" : "delete"](target.value);
  keep(ids);
});
results.addEventListener("reset", () => keep([]));
results.addEventListener("submit", (event) => {
  event.preventDefault();
  const asked = new URLSearchParams([...ticked()].map((id) => ["run", id]));
  if (asked.size === 2) keep([]);
  location.assign(`/compare?${asked}`);
});
addEventListener("pageshow", showTicks);
