// Each route's flow, with those in trouble first.

import { get, live, post, segment } from "./api.js";
import { badge, confirmed, control, figures, h, heading, mono, muted, notice, sentence } from "./dom.js";
import { flow } from "./flow.js";
import { age, count, counted, rate } from "./words.js";

// The first that applies names the state. A broken deploy opens the breaker too, and says more.
const HOLDS = { broken_deploy: "broken deploy", breaker: "breaker open", flood: "flood hold" };
const TONES = ["bad", "warn", "good"];
const MAX_TROUBLES = 5;

const sum = (items, field) => items.reduce((total, item) => total + (item[field] ?? 0), 0);
const hasHold = (instances, hold) => instances.some((instance) => instance.holds.includes(hold));

export function overviewPage(session) {
  const draw = ({ routes }, refresh) => {
    const urgency = (route) => TONES.indexOf(state(route)[0]);
    const sorted = routes.toSorted((one, other) => urgency(one) - urgency(other));
    return [totals(routes), sorted.map((route) => routeCard(session, route, refresh))];
  };
  return [heading("Overview"), live(() => get("/routes"), draw)];
}

function totals(routes) {
  const stops = routes.flatMap((route) => route.flow);
  const sources = stops.filter((stop) => stop.kind === "source");
  const troubled = routes.filter((route) => state(route)[0] !== "good").length;
  const [open, isRated] = [sum(stops, "open_letters"), sources.every((stop) => stop.settled_rate !== null)];
  return figures([
    [`${routes.length - troubled} of ${routes.length}`, "routes run freely", troubled ? "bad" : "good"],
    [rate(isRated ? sum(sources, "settled_rate") : null), "records settled"],
    [routes.some((route) => route.lag === null) ? "?" : count(sum(routes, "lag")), "records of lag"],
    [count(open), "open dead letters", open ? "warn" : "plain"],
  ]);
}

// Its tone and its name.
function state(route) {
  const { instances, paused, problem, lag_problem } = route;
  const hold = Object.keys(HOLDS).find((hold) => hasHold(instances, hold));
  if (hold) return ["bad", HOLDS[hold]];
  if (troubles(route).length) return ["bad", "blocked"];
  if (paused) return ["warn", "paused"];
  if (problem || lag_problem) return ["warn", "unknown"];
  return instances.length ? ["good", "running"] : ["bad", "not running"];
}

// Each once, however many instances have it. A pause is told apart.
function troubles(route) {
  const all = [route, ...route.instances].flatMap((it) => it.troubles).filter((it) => it.problem !== "route is paused");
  return [...new Map(all.map((trouble) => [JSON.stringify(trouble), trouble])).values()];
}

function routeCard(session, route, refresh) {
  const [tone, name] = state(route);
  const about = [route.owner && `owner ${route.owner}`, `group ${route.group}`].filter(Boolean).join(" · ");
  const buttons = h("div.buttons", {}, !route.problem && steering(session, route, refresh));
  const head = h("div.heading", {}, h("h2", {}, route.route), badge(tone, name), muted(about), buttons);
  return h(`section.card.route.${tone}`, {}, head, notices(route), flow(route, tone));
}

function notices(route) {
  const { instances, paused, problem, lag_problem, letters_problem, silent_members } = route;
  const all = troubles(route);
  const changed = [...new Set(instances.flatMap((instance) => instance.needs_restart))];
  const trouble = ({ problem, record, cause }) =>
    notice("bad", [sentence(problem), record && [" at ", mono(record)]], sentence(cause));
  const silent = `No report from ${counted(silent_members, "member")} of the group`;
  return [
    paused && notice("warn", `Paused by ${paused.by}, ${age(paused.at)}`, paused.reason ?? "No reason was given."),
    all.slice(0, MAX_TROUBLES).map(trouble),
    all.length > MAX_TROUBLES && muted(sentence(`and ${all.length - MAX_TROUBLES} more; \`nixie status\` has all.`)),
    changed.length > 0 && notice("warn", "A changed config needs a restart", mono(changed.join(", "))),
    problem && notice("warn", "No instance can report", sentence(problem)),
    !problem && !instances.length && notice("bad", "No instance runs", sentence("start one with `nixie run`.")),
    !problem && silent_members > 0 && notice("warn", silent, "It was killed, is cut off, or is not nixie."),
    lag_problem && notice("warn", "The lag is not known", sentence(lag_problem)),
    letters_problem && notice("warn", "The open dead letters are not known", sentence(letters_problem)),
  ];
}

function steering(session, { route, paused, instances }, refresh) {
  const order = (verb) => (form) =>
    post(`/routes/${segment(route)}/${verb}`, { reason: form.get("reason") || undefined }).then(refresh);
  const pause = () => ({
    title: `Pause ${route}?`,
    text: "No instance starts a call until it is resumed, also after a restart. Records wait in Kafka.",
    verb: "Pause",
    field: h("label", {}, "Reason", h("input", { name: "reason" })),
    act: order("pause"),
  });
  const isDeployHeld = hasHold(instances, "broken_deploy");
  const resume = () => ({
    title: `Resume ${route}?`,
    text: isDeployHeld
      ? "This ends its pause and its holds, on every instance. Records that keep failing then become dead letters."
      : "This ends its pause and its flood hold, on every instance.",
    verb: "Resume",
    act: order("resume"),
  });
  const isHeld = paused || isDeployHeld || hasHold(instances, "flood");
  return control(session, isHeld ? "Resume…" : "Pause…", { onclick: () => confirmed(isHeld ? resume() : pause()) });
}
