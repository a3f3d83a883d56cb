// A route as a picture: its sources, its plugins, and the topics that take what fails.

import { h, muted, url } from "./dom.js";
import { age, count, counted, pluginLabel, rate, span } from "./words.js";

const KINDS = { "dead-letter": "Dead letters", quarantine: "Quarantine", compensation: "Compensation" };

export function flow(route, tone) {
  const of = (...kinds) => kinds.flatMap((kind) => route.flow.filter((stop) => stop.kind === kind));
  const troubled = route.instances.flatMap((instance) => instance.troubles).flatMap((it) => it.record ?? []);
  const toneOf = ({ topic }) => (troubled.some((record) => record.startsWith(`${topic}:`)) ? "bad" : "plain");
  const sources = of("source").map((stop) => h("li", {}, source(stop, toneOf(stop)), edge(stop.settled_rate)));
  const exit = (stop, node) => h("li", {}, edge(stop.written_rate), node);
  const exits = [
    ...of("retry").map((stop) => exit(stop, retryTopic(route, stop, toneOf(stop)))),
    ...of(...Object.keys(KINDS)).map((stop) => exit(stop, letters(route, stop))),
  ];
  const picture = [h("ul.sources", {}, sources), plugins(route, tone), exits.length > 0 && h("ul.exits", {}, exits)];
  return h("div.scrolls", {}, h("div.flow", {}, picture));
}

function edge(perSecond) {
  return h(`span.edge.${perSecond ? "moving" : "still"}`, {}, rate(perSecond));
}

function node(tag, attributes, kind, topic, number, note) {
  const name = h("div", {}, h("small", {}, kind), h("div.mono", {}, topic));
  return h(tag, attributes, name, h("div.reading", {}, h("b", {}, number), h("small", {}, note)));
}

function source({ topic, lag, written_rate }, tone) {
  return node(`div.node.${tone}`, {}, `Source · ${rate(written_rate)} arrive`, topic, count(lag), "lag");
}

function retryTopic({ route }, { topic, lag, delay_ms }, tone) {
  const kind = delay_ms === null ? "Retry, being drained" : `Retry topic · ${span(delay_ms)}`;
  return node(`a.node.${tone}`, { href: url("/waiting", { route }) }, `↺ ${kind}`, topic, count(lag), "waiting");
}

function letters({ route }, { topic, kind, open_letters, oldest_letter_at }) {
  const title = [KINDS[kind], oldest_letter_at !== null && [" · oldest ", age(oldest_letter_at)]];
  const href = url("/letters", { route, topic });
  return node(`a.node.${open_letters ? "warn" : "plain"}`, { href }, title, topic, count(open_letters), "open");
}

function plugins({ route, instances }, tone) {
  const inUse = instances.flatMap((instance) => instance.plugins).filter(({ stage }) => stage !== "standby");
  const distinct = [...new Map(inUse.map((plugin) => [JSON.stringify(plugin), plugin])).values()];
  const line = ({ stage, role, plugin }) =>
    h("div", {}, h("small", {}, stage === "live" ? role : `${stage} ${role}`), h("div", {}, pluginLabel(plugin)));
  const lines = distinct.length ? distinct.map(line) : muted("No plugin is known to run.");
  const title = h("b", {}, counted(instances.length, "instance"));
  return h(`a.node.hub.${tone}`, { href: url("/plugins", { route }) }, title, lines);
}
