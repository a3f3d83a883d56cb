// A batch at work, and how it has ended.

import { get, getSoon, post, segment } from "./api.js";
import {
  card,
  control,
  empty,
  facts,
  figures,
  fill,
  h,
  heading,
  link,
  mono,
  notice,
  problem,
  sentence,
  url,
} from "./dom.js";
import { warningList } from "./dry-run.js";
import { live } from "./live.js";
import { count, counted, time } from "./words.js";

const PAST = { redrive: "redriven", discard: "discarded", quarantine: "quarantined" };
// Each with whether it leaves work undone.
const COUNTS = [
  ["done_before", "Done by an earlier run", false],
  ["taken", "Taken by another run", false],
  ["refused", "Refused by Kafka", true],
  ["uncertain", "Uncertain", true],
  ["held_back", "Not sent, to keep key order", true],
  ["left_out", "Left out", true],
  ["not_reached", "Not reached", true],
];

export function batchPage(session, name) {
  const path = `/batches/${segment(name)}`;
  const [audit, trouble] = [url("/audit", { batch: name }), h("div")];
  const ask = async () => {
    const batch = await getSoon(path).catch((error) =>
      error.status === 404 ? { isElsewhere: true } : Promise.reject(error),
    );
    const hasResults = batch.isElsewhere || (batch.ended_at && batch.action === "redrive");
    return { ...batch, ...(hasResults && (await get(`${path}/results`))) };
  };
  const draw = (batch, refresh) => {
    if (batch.isElsewhere) {
      const elsewhere = empty("This process has not run it lately", link(audit, "See the audit"), " for its events.");
      return [results(name, batch.redrives), card(null, elsewhere)];
    }
    const onclick = () => post(`${path}/stop`).then(refresh, (error) => fill(trouble, problem(error)));
    const stop = control(session, "Stop", { onclick }, "danger");
    const links = [
      h("a.button", { href: "/letters" }, "Open dead letters"),
      h("a.button", { href: audit }, "See the audit"),
    ];
    return [
      batch.ended_at && ending(batch),
      results(name, batch.redrives),
      progress(batch, batch.ended_at ? links : stop),
      warningList(batch.warnings),
    ];
  };
  const waitMs = ({ isElsewhere, ended_at, redrives }) => {
    if (!isElsewhere && !ended_at) return 400;
    return redrives?.pending > 0 ? 2000 : null;
  };
  return [heading("Batch", mono(name)), trouble, live(ask, draw, waitMs)];
}

function results(batch, redrives) {
  if (!redrives) return null;
  const { redriven, parked_again, skipped, pending } = redrives;
  const succeeded = redriven - parked_again - skipped - pending;
  const cameBack = parked_again > 0 && url("/letters", { redriven_by: batch, state: "all" });
  return figures([
    [count(succeeded), "succeeded", succeeded ? "good" : "plain"],
    [count(parked_again), "came back as dead letters", parked_again ? "bad" : "plain", cameBack],
    ...(skipped ? [[count(skipped), "failed again and were skipped", "warn"]] : []),
    [count(pending), "not known to have ended", pending ? "warn" : "plain", pending > 0 && "/waiting"],
  ]);
}

function ending({ action, outcome, redrives, problem: cause }) {
  if (cause) return notice("bad", "Nothing was done", sentence(cause));
  const headline = `${counted(outcome.done, "dead letter")} ${PAST[action]}`;
  const rest = outcome.uncertain
    ? `${count(outcome.uncertain)} may or may not have been sent`
    : "The rest is as it was";
  if (outcome.stopped) return notice("warn", headline, `It stopped early: ${outcome.stopped}. ${rest}.`);
  if (redrives?.parked_again > 0)
    return notice("bad", headline, `${count(redrives.parked_again)} of them failed again.`);
  const isWhole = COUNTS.every(([field, , isUndone]) => !isUndone || !outcome[field]);
  if (!isWhole || redrives?.skipped > 0) return notice("warn", headline, "Some need another look.");
  return redrives?.pending > 0
    ? notice("info", headline, "Not all have been processed yet.")
    : notice("good", headline);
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
