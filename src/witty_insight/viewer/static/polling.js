// Calls `refresh` now and then, while the page is visible. It may return how long to wait at least.
import { report } from "./status.js";

export async function poll(refresh, milliseconds) {
  for (let isFirst = true; ; isFirst = false) {
    let pause = 0;
    try {
      if (isFirst || !document.hidden) pause = (await refresh()) ?? 0;
      report(refresh, "");
    } catch (error) {
      report(refresh, `Not up to date: ${error.message}.`);
    }
    await new Promise((resolve) => setTimeout(resolve, Math.max(milliseconds, pause)));
  }
}
