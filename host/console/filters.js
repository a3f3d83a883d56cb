// The filters of a view. They live in its URL, under the API's names.

import { segment } from "./api.js";
import { h, link, mono, url } from "./dom.js";
import { clock, counted } from "./words.js";

const NAMES = {
  search: "Search",
  header: "Header",
  where: "Value",
  cluster: "Cluster",
  redriven_by: "Came back from",
  state: "State",
  route: "Route",
  class: "Class",
  since: "Since",
  until: "Until",
  error_type: "Error type",
  message: "Message",
  topic: "Topic",
  key: "Key",
  trace_id: "Trace",
  origin: "Record",
  group: "Group",
  plugin: "Plugin",
  batch: "Batch",
  limit: "At most",
  id: "Dead letter",
};
const CLASSES = ["transient", "systemic", "rejected", "corrupt", "defect", "harmless"];
const STATES = ["open", "uncertain", "redriven", "discarded", "quarantined", "skipped"];
const AGES = { "15m": "Last 15 minutes", "1h": "Last hour", "6h": "Last 6 hours", "1d": "Last day", "7d": "Last week" };

// Each name with its values. Unknown names are kept: the API refuses them, where dropping one would match more.
export function filtersInUrl(...others) {
  const query = new URLSearchParams(location.search);
  const names = [...new Set(query.keys())].filter((name) => !others.includes(name));
  const entries = names.map((name) => [name, query.getAll(name).filter(Boolean)]);
  return Object.fromEntries(entries.filter(([, values]) => values.length));
}

export const inUrl = (name) => new URLSearchParams(location.search).get(name);

export function filterBar(session, path, filters, usualState) {
  const go = (changes) => location.assign(url(path, { ...filters, ...changes }));
  const named = (values) => Object.fromEntries(values.map((value) => [value, value]));
  const states = STATES.filter((state) => state !== "open").map((state) => [state, `State: ${state}`]);
  const menus = {
    state: {
      "": usualState === "open" ? "State: open" : "Any state",
      ...Object.fromEntries(states),
      ...(usualState === "open" && { all: "Any state" }),
    },
    ...(session.routes.length > 1 && { route: { "": "Any route", ...named(session.routes.map((it) => it.name)) } }),
    class: { "": "Any class", ...named(CLASSES) },
    since: { "": "Any time", ...AGES },
  };
  const isInMenu = (name) => filters[name]?.length === 1 && filters[name][0] in (menus[name] ?? {});
  const menu = ([name, options]) => {
    const option = ([value, label]) => h("option", { value, selected: value === filters[name]?.[0] }, label);
    const onchange = (event) => go({ [name]: event.target.value });
    return h("select", { name, "aria-label": NAMES[name], onchange }, Object.entries(options).map(option));
  };
  const placeholder = "Trace id, key, header value, dead letter, origin or batch";
  const search = h("input", { type: "search", placeholder, "aria-label": placeholder, value: filters.search?.[0] });
  const onsubmit = (event) => {
    event.preventDefault();
    const text = search.value.trim();
    const isLetter = session.topics.includes(text.replace(/:\d+:\d+$/, "")) && !session.topics.includes(text);
    if (isLetter && path === "/letters") location.assign(`/letters/${segment(text)}`);
    else go({ search: text });
  };
  const field = (name, label, placeholder) =>
    h("label", {}, label, h("input.mono", { name, placeholder, value: filters[name]?.[0], spellcheck: "false" }));
  const narrow = (event) => {
    event.preventDefault();
    go(Object.fromEntries(new FormData(event.target)));
  };
  const fields = [field("header", "Header", "request-id=r-17"), field("where", "Value, in jq", ".member == 7")];
  const more = h("form.filters", { onsubmit: narrow }, fields, h("button", {}, "Filter"));
  const rest = Object.entries(filters).filter(([name]) => name !== "search" && !isInMenu(name));
  return [
    h("form.filters", { role: "search", onsubmit }, search, h("button", {}, "Search"), Object.entries(menus).map(menu)),
    h("details", {}, h("summary", {}, "Filter by header or value"), more),
    chips(Object.fromEntries(rest), (name) => url(path, { ...filters, [name]: null })),
  ];
}

// `without` gives the address of the view that lacks a filter.
export function chips(filters, without) {
  const shown = (name, values) => {
    if (name === "id" && values.length > 3) return counted(values.length, "dead letter");
    if (name === "cluster") return values[0].slice(0, 8);
    const isTime = ["since", "until"].includes(name) && values[0].endsWith("Z") && Date.parse(values[0]);
    return isTime ? clock(isTime) : values.join(", ");
  };
  const chip = ([name, values]) => {
    const remove = without && h("a", { href: without(name), "aria-label": `Remove the filter ${name}` }, "×");
    return h("span.chip", {}, NAMES[name] ?? name, mono(shown(name, values)), remove);
  };
  return Object.keys(filters).length > 0 && h("div.chips", {}, Object.entries(filters).map(chip));
}

export function pager(path, parameters, { next }) {
  const newest = inUrl("before") && link(url(path, parameters), "← Newest");
  const older = next && link(url(path, { ...parameters, before: next }), "Older →");
  return (newest || older) && h("div.pager", {}, h("span", {}, newest), older);
}
