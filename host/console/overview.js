// Each route's health and flow, with those in trouble first.

import { getSoon, post, requireAudited, segment } from "./api.js";
import {
  badge,
  confirmed,
  control,
  figures,
  h,
  heading,
  link,
  mono,
  muted,
  notice,
  reasonField,
  sentence,
  url,
} from "./dom.js";
import { flow } from "./flow.js";
import { live } from "./live.js";
import { age, count, counted, rate } from "./words.js";

// The worst is first.
const TONES = { critical: "bad", unknown: "warn", warning: "warn", ok: "good" };
const MAX_REASONS = 5;
// With more routes, a healthy one shows its picture only when asked.
const MAX_PICTURES = 3;
const WAITING = ["/waiting", "See what waits"];
const PLUGINS = ["/plugins", "See the plugins"];
const WAYS_OUT = {
  "breaker is open": [WAITING],
  "broken deploy is suspected": [["/plugins", "Roll a plugin back"], WAITING],
  "calls are failing": [WAITING],
  "flood limit holds the route": [["/letters", "See the dead letters"], PLUGINS],
  "no call has succeeded for a minute": [WAITING],
  "record keeps failing in place": [WAITING],
  "records are dead-lettered": [["/letters", "See the dead letters"]],
  "records keep failing": [WAITING],
  "release is refused": [PLUGINS],
};

// A sum is unknown if any of its parts is.
const sum = (numbers) => (numbers.includes(null) ? null : numbers.reduce((total, number) => total + number, 0));
const hasHold = (instances, hold) => instances.some((instance) => instance.holds.includes(hold));
const waitingOf = (route) => route.waiting?.records ?? null;

function openOf({ letters_problem, flow }) {
  const taking = flow.filter(({ kind }) => kind !== "source" && kind !== "retry");
  return letters_problem ? null : sum(taking.map((stop) => stop.open_letters));
}

function settledOf({ lag, flow }) {
  return lag === null ? null : sum(flow.filter(({ kind }) => kind === "source").map((stop) => stop.settled_rate));
}

export function overviewPage(session) {
  const draw = ({ at, problem, routes }, refresh) => {
    const urgency = (route) => Object.keys(TONES).indexOf(route.health.level);
    const sorted = routes.toSorted((one, other) => urgency(one) - urgency(other));
    const view = { session, refresh, outage: problem, isCrowded: routes.length > MAX_PICTURES };
    const since = ["Kafka last answered ", age(at)];
    return [
      problem && notice("bad", since, sentence(problem)),
      totals(routes),
      sorted.map((route) => routeCard(view, route)),
    ];
  };
  return [heading("Overview"), live(() => getSoon("/routes"), draw)];
}

function totals(routes) {
  const levels = routes.map((route) => route.health.level);
  const healthy = levels.every((level) => level === "unknown") ? null : levels.filter((level) => level === "ok").length;
  const tone = TONES[Object.keys(TONES).find((level) => levels.includes(level))];
  const [settled, waiting, open] = [settledOf, waitingOf, openOf].map((of) => sum(routes.map(of)));
  const lag = sum(routes.map((route) => route.lag));
  return figures([
    [`${count(healthy)} of ${routes.length}`, "routes are healthy", tone],
    [lag === null ? "?" : rate(settled), "records settled"],
    [count(lag), "records of lag"],
    [count(waiting), "wait for a retry", waiting ? "warn" : "plain", "/waiting"],
    [count(open), "open dead letters", open ? "warn" : "plain", "/letters"],
  ]);
}

function routeCard(view, route) {
  const { level, summary } = route.health;
  const tone = TONES[level];
  const about = [route.owner && `owner ${route.owner}`, route.group !== route.route && `group ${route.group}`];
  const buttons = h("div.buttons", {}, !route.problem && !view.outage && steering(view, route));
  const state = badge(tone, view.outage ? "unknown" : summary);
  const head = h("div.heading", {}, h("h2", {}, route.route), state, muted(about.filter(Boolean).join(" · ")), buttons);
  const picture = route.lag_problem === null && flow(route, tone);
  const isFolded = view.isCrowded && level === "ok";
  const parts = [
    head,
    notices(route, view.outage),
    readings(route),
    isFolded ? h("details", {}, h("summary", {}, "Topics and plugins"), picture) : picture,
  ];
  return h(`section.card.route.${tone}`, { "data-key": route.route }, parts);
}

function notices({ route, health, paused, letters_problem }, outage) {
  const isTold = ({ problem, cause }) => problem === "paused" || cause === outage;
  const reasons = health.reasons.filter((reason) => !isTold(reason));
  const show = ({ level, problem, record, cause }) => {
    const ways = (WAYS_OUT[problem] ?? []).map(([path, text]) => link(url(path, { route }), text));
    const headline = [sentence(problem), record && [" at ", mono(record)]];
    return notice(TONES[level], headline, sentence(cause), ways.length > 0 && h("div.links", {}, ways));
  };
  const more = reasons.slice(MAX_REASONS);
  return [
    paused && notice("warn", [`Paused by ${paused.by}, `, age(paused.at)], paused.reason ?? "No reason was given."),
    reasons.slice(0, MAX_REASONS).map(show),
    more.length > 0 && h("details", {}, h("summary", {}, `${more.length} more`), h("div.stack", {}, more.map(show))),
    letters_problem && !outage && muted("The open dead letters are not known: ", letters_problem),
  ];
}

function readings(route) {
  const { waiting, instances, concurrency, rate_limit } = route;
  const named = (path, text) => link(url(path, { route: route.route }), text);
  const failing = waiting?.failing > 0 && [`, ${count(waiting.failing)} failing`];
  const oldest = waiting?.oldest_failure_at && [", the first ", age(waiting.oldest_failure_at)];
  const limits = instances.filter(({ holds }) => !holds.length).flatMap((instance) => instance.limits ?? []);
  const [least, slowest] = ["concurrency", "rate"].map((name) => Math.min(...limits.map((it) => it[name] ?? Infinity)));
  const slowed = [
    least < concurrency && `${count(least)} of ${counted(concurrency, "call")} at a time`,
    slowest < Math.round(rate_limit ?? Infinity) && `${counted(slowest, "call")} a second`,
  ].filter(Boolean);
  const all = [
    `Lag ${count(route.lag)}`,
    [named("/waiting", `${count(waitingOf(route))} waiting`), failing, oldest],
    named("/letters", `${count(openOf(route))} open`),
    slowed.length > 0 &&
      h("strong", { title: "nixie adapts to what the service takes." }, `Slowed to ${slowed.join(", ")}`),
  ];
  return h(
    "div.readings",
    {},
    all.filter(Boolean).map((part) => h("span", {}, part)),
  );
}

function steering({ session, refresh }, { route, paused, instances, revision }) {
  const order = (verb) => (form) =>
    post(`/routes/${segment(route)}/${verb}`, { reason: form.get("reason") || undefined, revision })
      .finally(refresh)
      .then(requireAudited);
  const pause = () => ({
    title: `Pause ${route}?`,
    text: "No instance starts a call until it is resumed, also after a restart. Records wait in Kafka.",
    verb: "Pause",
    field: reasonField(false),
    act: order("pause"),
  });
  const isDeployHeld = hasHold(instances, "broken_deploy");
  const ofDeploy = paused
    ? "This ends its pause. It is still held for a broken deploy."
    : "This ends its holds, on every instance. Records that keep failing then become dead letters.";
  const resume = () => ({
    title: `Resume ${route}?`,
    text: isDeployHeld ? ofDeploy : "This ends its pause and its flood hold, on every instance.",
    verb: "Resume",
    field: reasonField(false),
    act: order("resume"),
  });
  const isHeld = isDeployHeld || hasHold(instances, "flood");
  return [
    !paused && control(session, "Pause…", { onclick: () => confirmed(pause()) }),
    (paused || isHeld) && control(session, "Resume…", { onclick: () => confirmed(resume()) }),
  ];
}
