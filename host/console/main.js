// Draws the page that the address names. Links are ordinary ones, so every view has its URL.

import { get } from "./api.js";
import { auditPage } from "./audit.js";
import { batchPage } from "./batch.js";
import { badge, fill, h, link, problem } from "./dom.js";
import { letterPage } from "./letter.js";
import { lettersPage } from "./letters.js";
import { overviewPage } from "./overview.js";
import { pluginsPage } from "./plugins.js";
import { repairPage } from "./repair.js";

const ASK_AGAIN_MS = 2000;
const [, first, rest] = location.pathname.split("/");
const part = (selector) => document.querySelector(selector);

function page(session) {
  const name = rest && decodeURIComponent(rest);
  const pages = {
    "": session.routes.length ? overviewPage : lettersPage,
    letters: name ? letterPage : lettersPage,
    repair: repairPage,
    batches: batchPage,
    audit: auditPage,
    plugins: pluginsPage,
  };
  return pages[first](session, name);
}

function tabs({ routes }) {
  const current = { repair: "letters", batches: "audit", "": routes.length ? "" : "letters" }[first] ?? first;
  const all = [routes.length && ["", "Overview"], ["letters", "Letters"], ["audit", "Audit"]];
  const tab = ([path, name]) => h("a", { href: `/${path}`, "aria-current": path === current && "page" }, name);
  return [...all, routes.length && ["plugins", "Plugins"]].filter(Boolean).map(tab);
}

function caller({ name, may_act, has_token }) {
  const signOut = h("form", { method: "post", action: "/" }, h("button.quiet", {}, "Sign out"));
  return [h("span", {}, name), !may_act && badge("plain", "read only"), has_token && signOut];
}

function draw(session) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  fill(part("nav"), tabs(session));
  fill(part(".caller"), caller(session));
  fill(part("footer"), `nixie ${session.version} · Times are in ${zone} · `, link("/api/v1/openapi.yaml", "API"));
  fill(part("main"), page(session));
}

function start() {
  get("/session")
    .then(draw)
    .catch((error) => {
      fill(part("main"), problem(error));
      if (error.status === 503) setTimeout(start, ASK_AGAIN_MS);
    });
}

start();
