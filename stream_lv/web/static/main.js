// The router. Each page gets an AbortSignal that fires when the user leaves it.

import { requestJson } from "./api.js";
import { showCase } from "./case-page.js";
import { createElement as h, setChildren } from "./dom.js";
import { showLive } from "./live-page.js";
import { showWorklist } from "./worklist-page.js";

history.replaceState(null, "", location.pathname + location.hash); // the token is now in a cookie

const main = document.querySelector("main");
const header = document.querySelector("#page-header");
const settings = await requestJson("/api/settings");
document.querySelector("#live-link").hidden = !settings.live;
let controller;

async function showPage() {
  controller?.abort();
  controller = new AbortController();
  const [, name, caseId] = location.hash.split("/");
  const page = { main, header, settings, signal: controller.signal };
  const pageName = name === "case" || (name === "live" && settings.live) ? name : "worklist";
  main.className = `${pageName}-page`;
  setChildren(header);
  setChildren(main, h("p", { class: "placeholder" }, "Loading…"));
  for (const link of ["worklist", "live"]) {
    document.querySelector(`#${link}-link`).ariaCurrent = link === pageName ? "page" : null;
  }
  try {
    await { case: showCase, live: showLive, worklist: showWorklist }[pageName](page, caseId);
  } catch (error) {
    if (!page.signal.aborted)
      setChildren(main, h("p", { class: "placeholder" }, `Cannot show this page: ${error.message}`));
  }
}

addEventListener("hashchange", showPage);
showPage();
