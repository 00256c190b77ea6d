// Changes a tag. If the server refuses, the page stays and says why.
import { parsed } from "./morph.js";

document.addEventListener("submit", async (event) => {
  const form = event.target.closest("#tags form");
  if (!form) return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const answer = await fetch(form.action, { method: "POST", body, redirect: "manual" }).catch(() => null);
  if (answer?.type === "opaqueredirect" || answer?.status === 401) return location.reload();
  const reason = answer && parsed(await answer.text()).querySelector("main p")?.textContent;
  document.querySelector("#tags [role=alert]").textContent = reason || "The server does not answer.";
});
