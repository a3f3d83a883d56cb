// Draws the page that the address names. Links are ordinary ones, so every view has its URL.

import { get, getSoon, segment } from "./api.js";
import { auditPage } from "./audit.js";
import { batchPage } from "./batch.js";
import { badge, fill, h, link, notice, problem } from "./dom.js";
import { dropDrafts } from "./drafts.js";
import { letterPage } from "./letter.js";
import { lettersPage } from "./letters.js";
import { overviewPage } from "./overview.js";
import { pluginsPage } from "./plugins.js";
import { repairPage } from "./repair.js";
import { waitingPage } from "./waiting.js";
import { tickAges } from "./words.js";

const ASK_AGAIN_MS = 2000;
const BATCH_CHECK_MS = 5000;
const [, first, rest] = location.pathname.split("/");
const part = (selector) => document.querySelector(selector);

function page(session) {
  const name = rest && decodeURIComponent(rest);
  const pages = {
    "": session.routes.length ? overviewPage : lettersPage,
    letters: name ? letterPage : lettersPage,
    waiting: waitingPage,
    repair: repairPage,
    batches: batchPage,
    audit: auditPage,
    plugins: pluginsPage,
  };
  return pages[first](session, name);
}

function tabs({ routes }) {
  const current = { repair: "letters", batches: "audit", "": routes.length ? "" : "letters" }[first] ?? first;
  const all = { "": "Overview", waiting: "Waiting", letters: "Dead letters", audit: "Audit", plugins: "Plugins" };
  const tab = ([path, name]) => h("a", { href: `/${path}`, "aria-current": path === current && "page" }, name);
  return Object.entries(all)
    .filter(([path]) => routes.length || ["letters", "audit"].includes(path))
    .map(tab);
}

// A batch goes on when its page is left, and keeps others from starting.
function showRunningBatch({ running_batch }) {
  const path = running_batch && `/batches/${segment(running_batch)}`;
  const name = path && path !== location.pathname ? running_batch : "";
  if (part("aside").dataset.batch === name) return;
  part("aside").dataset.batch = name;
  fill(part("aside"), name !== "" && notice("info", null, "A batch is running: ", link(path, name)));
}

function caller({ name, may_act, has_token }) {
  const signOut = h(
    "form",
    { method: "post", action: "/", onsubmit: () => dropDrafts("") },
    h("button.quiet", {}, "Sign out"),
  );
  return [h("span", {}, name), !may_act && badge("plain", "read only"), has_token && signOut];
}

function draw(session) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  fill(part("nav"), tabs(session));
  fill(part(".caller"), caller(session));
  fill(part("footer"), `nixie ${session.version} · Times are in ${zone} · `, link("/api/v1/openapi.yaml", "API"));
  fill(part("main"), page(session));
  showRunningBatch(session);
  // The page itself tells if nixie does not answer.
  setInterval(() => document.hidden || getSoon("/session").then(showRunningBatch, () => {}), BATCH_CHECK_MS);
  setInterval(tickAges, 1000);
}

function start() {
  get("/session")
    .then(draw)
    .catch((error) => {
      fill(part("main"), problem(error));
      if (error.status === 503) setTimeout(start, ASK_AGAIN_MS);
    });
}

// A page that Back takes from the browser's memory would show old news.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
start();
