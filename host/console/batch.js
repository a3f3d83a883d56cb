// A batch at work, and how it has ended.

import { get, live, post, segment } from "./api.js";
import {
  card,
  control,
  empty,
  facts,
  fill,
  h,
  heading,
  link,
  mono,
  muted,
  notice,
  problem,
  sentence,
  url,
} from "./dom.js";
import { warningList } from "./dry-run.js";
import { count, counted, time } from "./words.js";

const PAST = { redrive: "redriven", discard: "discarded", quarantine: "quarantined" };
const LATER = "A record that fails later is not counted here. It comes back among the open dead letters.";
// Each with whether it leaves work undone.
const COUNTS = [
  ["done_before", "Done by an earlier run", false],
  ["taken", "Taken by another run", false],
  ["parked_again", "Parked again before its end", true],
  ["refused", "Refused by Kafka", true],
  ["uncertain", "Uncertain", true],
  ["held_back", "Held behind their key", true],
  ["left_out", "Left out", true],
  ["not_reached", "Not reached", true],
];

export function batchPage(session, name) {
  const path = `/batches/${segment(name)}`;
  const [audit, trouble] = [url("/audit", { batch: name }), h("div")];
  const ask = () => get(path).catch((error) => (error.status === 404 ? { isElsewhere: true } : Promise.reject(error)));
  const draw = (batch, refresh) => {
    if (batch.isElsewhere) {
      return card(null, empty("This process has not run it lately", link(audit, "The audit"), " has every batch."));
    }
    const onclick = () => post(`${path}/stop`).then(refresh, (error) => fill(trouble, problem(error)));
    const stop = control(session, "Stop", { onclick }, "danger");
    const links = [
      h("a.button", { href: "/letters" }, "Open dead letters"),
      h("a.button", { href: audit }, "See the audit"),
    ];
    return [
      batch.ended_at && ending(batch),
      batch.outcome?.done > 0 && batch.action === "redrive" && muted(LATER),
      progress(batch, batch.ended_at ? links : stop),
      warningList(batch.warnings),
    ];
  };
  const isFinal = (batch) => batch.isElsewhere || batch.ended_at;
  return [heading("Batch", mono(name)), trouble, live(ask, draw, { everyMs: 400, isFinal })];
}

function ending({ action, outcome, problem: cause }) {
  if (cause) return notice("bad", "Nothing was done", sentence(cause));
  const headline = `${counted(outcome.done, "dead letter")} ${PAST[action]}`;
  const rest = outcome.uncertain
    ? `${count(outcome.uncertain)} may or may not have been sent`
    : "The rest is as it was";
  if (outcome.stopped) return notice("warn", headline, `It stopped early: ${outcome.stopped}. ${rest}.`);
  const isWhole = COUNTS.every(([field, , isUndone]) => !isUndone || !outcome[field]);
  return isWhole ? notice("good", headline) : notice("warn", headline, "Some need another look.");
}

function progress({ letters, reached, operator, started_at, ended_at, outcome }, buttons) {
  const title = h("h2", {}, `${count(reached)} of ${counted(letters, "dead letter")}`);
  const pairs = [
    ["By", operator],
    ["Started", time(started_at)],
    ["Ended", time(ended_at)],
    ...COUNTS.map(([field, name]) => [name, outcome?.[field] > 0 && count(outcome[field])]),
  ];
  const bar = h("progress", { max: letters || 1, value: reached });
  return card(null, h("div.heading", {}, title, h("div.buttons", {}, buttons)), bar, facts(pairs));
}
