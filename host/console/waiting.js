// The records that have failed and wait for a retry, with those that wait behind them.

import { get, getSoon, post, segment } from "./api.js";
import {
  card,
  confirmed,
  control,
  empty,
  fill,
  h,
  heading,
  link,
  mono,
  muted,
  notice,
  reasonField,
  sentence,
  table,
} from "./dom.js";
import { inUrl } from "./filters.js";
import { live } from "./live.js";
import { age, count, counted, orNull } from "./words.js";

const SIZE = 100;
const RESULTS = {
  due: ["good", "made due"],
  dead_lettered: ["good", "dead-lettered"],
  finished: ["good", "stopped failing first, with no new dead letter"],
  not_found: ["warn", "had stopped failing, so nothing was done"],
  pending: ["warn", "given up, but no dead letter has been seen yet"],
  stored: ["warn", "will be dealt with when an instance starts"],
  unconfirmed: ["warn", "will be dealt with when an instance reads the command; none has yet"],
};

const originOf = ({ original_topic, original_partition, original_offset }) =>
  original_topic && `${original_topic}:${original_partition}:${original_offset}`;

export function waitingPage(session) {
  const [wanted, outcome] = [inUrl("route"), h("div.stack", { role: "status" })];
  const ask = async () => {
    const { problem, routes } = await getSoon("/routes");
    if (problem) throw new Error(problem);
    const names = wanted ? [wanted] : routes.filter(({ waiting }) => waiting?.records !== 0).map(({ route }) => route);
    const lists = [];
    for (const route of names)
      lists.push({ route, ...(await get(`/routes/${segment(route)}/waiting`, { size: SIZE })) });
    return lists;
  };
  const draw = (lists, refresh) => {
    if (!lists.length) return card(null, empty("No record waits", "A record that fails is listed here until it ends."));
    return lists.map((list) => routeCard({ session, refresh, outcome }, list));
  };
  const all = wanted && session.routes.length > 1 && link("/waiting", "All routes");
  return [heading("Waiting", all), outcome, live(ask, draw, () => 5000)];
}

function routeCard(view, { route, total, items, omissions }) {
  const known = items.filter(originOf);
  const error = ({ error_type, error_message }) =>
    h("span", { title: error_message }, mono(error_type), " ", muted(error_message));
  const columns = [
    ["Record", (item) => mono(originOf(item) ?? item.location), "tight"],
    ["Key", (item) => h("div.mono.key", {}, item.problem ? muted("unknown") : orNull(item.original_key)), "tight"],
    ["Error", error, "clipped"],
    ["First failed", ({ first_fail_ts }) => age(first_fail_ts), "tight"],
    ["Attempts", ({ retry_count }) => count(retry_count), "number.tight"],
    ["Next", ({ due_at }) => (due_at > Date.now() ? age(due_at) : "due"), "tight"],
    ["Behind it", ({ followers }) => count(followers), "number.tight"],
    ["", (item) => originOf(item) && h("div.buttons", {}, actions(view, route, [item], "")), "tight"],
  ];
  const about = muted(
    counted(total, "failing record"),
    items.length < total && `; the oldest ${items.length} are listed`,
  );
  const buttons = h("div.buttons", {}, known.length > 1 && actions(view, route, known, ` these ${known.length}`));
  const parts = [
    h("div.heading", {}, h("h2", {}, route), about, buttons),
    omissions.map((omission) => notice("warn", null, sentence(omission))),
    items.length > 0 && table(columns, items, (item) => originOf(item) ?? item.location),
  ];
  return h("section.card", { "data-key": route }, parts);
}

function actions({ session, refresh, outcome }, route, items, which) {
  const records = items.length === 1 ? originOf(items[0]) : counted(items.length, "record");
  const order = (verb) => async (form) => {
    const body = { origins: items.map(originOf), reason: form.get("reason") };
    const answer = await post(`/routes/${segment(route)}/${verb}`, body).finally(refresh);
    const told = Object.entries(RESULTS).filter(([name]) => answer[name] > 0);
    fill(
      outcome,
      told.map(([name, [tone, text]]) => notice(tone, null, `${counted(answer[name], "record")} ${text}.`)),
      answer.errors.map((error) => notice("bad", "It stopped early", sentence(error))),
    );
  };
  const ask = (verb, path, text) => () =>
    confirmed({ title: `${verb} ${records}?`, text, verb, field: reasonField(true), act: order(path) });
  const retry = ask("Retry", "retry-now", "The next attempt is made now. If it fails, the waits go on.");
  const giveUp = ask(
    "Give up",
    "give-up",
    "Each becomes a dead letter, and the later records of its key run without it.",
  );
  return [
    control(session, `Retry${which} now…`, { onclick: retry }),
    control(session, `Give up${which}…`, { onclick: giveUp }),
  ];
}
