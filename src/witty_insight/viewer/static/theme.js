// Runs before the first paint, so that a chosen theme does not flash the other.
{
  const root = document.documentElement;
  // A browser may deny a page its storage. The theme then lasts only as long as the page.
  const stored = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  root.dataset.theme = stored((storage) => storage.getItem("theme")) ?? "";
  document.addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    stored((storage) => storage.setItem("theme", root.dataset.theme));
  });
}
