// Which plugins serve each route, what a shadow makes of live traffic, and promoting or withdrawing a release.

import { getSoon, post, requireAudited, segment } from "./api.js";
import {
  badge,
  card,
  confirmed,
  control,
  empty,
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
import { age, clock, count, pluginLabel } from "./words.js";

const TONES = { live: "good", shadow: "info", canary: "warn", refused: "bad" };

export function pluginsPage(session) {
  const names = inUrl("route") ? [inUrl("route")] : session.routes.map((route) => route.name);
  const ask = () => Promise.all(names.map((name) => getSoon(`/routes/${segment(name)}/plugins`)));
  const draw = (routes, refresh) => {
    if (!routes.length) return card(null, empty("No routes", "This console shows one topic, and no config's routes."));
    return routes.map((route) => routeCard(session, route, refresh));
  };
  const all = names.length < session.routes.length && link("/plugins", "All routes");
  return [heading("Plugins", all), live(ask, draw)];
}

function routeCard(session, route, refresh) {
  const shadow = route.releases.find((release) => release.state === "shadow");
  const howTo = sentence("`nixie plugin deploy FILE --shadow` tries a new version on live traffic, with no effect.");
  return h(
    "section.card",
    { "data-key": route.route },
    h("h2", {}, route.route),
    route.problem && notice("warn", "Releases and instances are not known", sentence(route.problem)),
    releases(session, route, refresh),
    !route.releases.length && muted(howTo),
    shadow && [h("h3", {}, `The shadow ${shadow.release} against the live version`), comparison(shadow.shadow)],
    h("h3", {}, "On each instance"),
    route.instances.length ? instances(route.instances) : muted("No instance reports."),
  );
}

function releases(session, { route, revision, releases, configured }, refresh) {
  const own = configured.map(({ role, plugin, serves }) => ({
    state: serves ? "live" : "standby",
    roles: [role],
    plugin,
    refusals: [],
  }));
  const hasEnded = (release) => release.state === "ended";
  const columns = [
    ["State", ({ state }) => badge(TONES[state] ?? "plain", state), "tight"],
    ["Release", ({ release }) => (release ? mono(release) : muted("configured")), "tight"],
    ["Plugin", ({ plugin }) => pluginLabel(plugin)],
    ["Roles", ({ roles }) => roles.join(", "), "tight"],
    ["Since", ({ at, by }) => at && [age(at), `, by ${by}`]],
    ["Note", note],
    ["", (release) => h("div.buttons", {}, actions(session, route, revision, release, refresh)), "tight"],
  ];
  return table(
    columns,
    [...releases.filter((it) => !hasEnded(it)), ...own, ...releases.filter(hasEnded)],
    (it) => it.release,
  );
}

function note({ percent, probation_until, cause, refusals, deployed }) {
  return [
    percent && `${percent}% of keys`,
    probation_until && `on probation until ${clock(probation_until)}`,
    cause ?? refusals.map((refusal) => h("div.refusal", {}, "Refused: ", sentence(refusal))),
    deployed && deployment(deployed),
  ];
}

function deployment({ by, reason, commit }) {
  const from = commit && [" from ", mono(commit.slice(0, 12))];
  return h("div", { title: commit }, muted(`deployed by ${by}`, from, reason && `: ${reason}`));
}

function actions(session, route, revision, { release, state }, refresh) {
  if (!release || ["ended", "uploading"].includes(state)) return null;
  const order = (verb, form, fields) =>
    post(`/routes/${segment(route)}/${verb}`, { release, revision, reason: form.get("reason") || undefined, ...fields })
      .finally(refresh)
      .then(requireAudited);
  const isCandidate = state === "shadow" || state === "canary";
  // It starts empty, so that Enter alone gives no key to the release.
  const share = h("input", { type: "number", name: "share", required: true, min: 0.001, max: 100, step: "any" });
  const promote = {
    title: `Promote ${release}?`,
    text: `Every instance of ${route} swaps it in, with no restart. At 100% it is live, and below that a canary.`,
    verb: "Promote",
    field: [h("label", {}, "Share of keys, in percent", share), reasonField(false)],
    act: (form) => order("promote", form, share.valueAsNumber < 100 && { canary: share.valueAsNumber }),
  };
  const verb = state === "live" ? "Roll back" : "Withdraw";
  const withdraw = {
    title: `${verb} ${release}?`,
    text: state === "live" ? "The version before it serves again, on every instance." : "The live version goes on.",
    verb,
    field: reasonField(false),
    act: (form) => order("rollback", form),
  };
  return [
    control(session, `${verb}…`, { onclick: () => confirmed(withdraw) }),
    isCandidate && control(session, "Promote…", { onclick: () => confirmed(promote) }, "primary"),
  ];
}

function comparison(shadow) {
  if (!shadow) return muted("No instance has reported on it yet.");
  const { agreed, missed, not_compared, disagreements } = shadow;
  const disagreed = disagreements.reduce((sum, row) => sum + row.count, 0);
  const columns = [
    ["Live says", ({ live }) => live],
    ["Shadow says", ({ shadow }) => shadow],
    ["Attempts", (row) => count(row.count), "number"],
    ["For example", ({ example }) => mono(example)],
  ];
  const counts = `${count(agreed)} agreed, ${count(disagreed)} disagreed, ${count(missed)} missed while it was busy`;
  const denied = not_compared ? `, ${count(not_compared)} not compared because its HTTP calls are denied` : "";
  return [h("p", {}, counts + denied), disagreed > 0 && table(columns, disagreements)];
}

function instances(all) {
  const inRole = (wanted) => (instance) => {
    const line = ({ stage, plugin }) => h("div", {}, pluginLabel(plugin), " ", badge(TONES[stage] ?? "plain", stage));
    return instance.plugins.filter(({ role }) => role === wanted).map(line);
  };
  const columns = [
    ["Instance", ({ id }) => mono(id), "tight"],
    ["nixie", ({ version }) => version, "tight"],
    ["Processor", inRole("processor")],
    ["Classifier", inRole("classifier")],
  ];
  return table(columns, all);
}
