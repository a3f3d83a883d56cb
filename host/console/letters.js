// Finding letters: when they came, what they have in common, and which they are.

import { awaited, get } from "./api.js";
import { chart } from "./chart.js";
import { card, control, empty, fill, h, heading, link, mono, muted, table, url } from "./dom.js";
import { draft, keepDraft } from "./drafts.js";
import { filterBar, filtersInUrl, inUrl, pager } from "./filters.js";
import { count, counted, letterLink, orNull, stateBadge, time } from "./words.js";

const CLUSTERS = 6;
// What the API calls an error type that no filter finds.
const STAND_INS = ["(none)", "(other)", "(malformed)"];

export function lettersPage(session) {
  const filters = filtersInUrl("before");
  const page = get("/letters", { ...filters, before: inUrl("before") });
  const draw = (page) => {
    // Whoever searches for one record wants it in any state.
    if (!page.total && filters.search && !filters.state)
      location.replace(url("/letters", { ...filters, state: "all" }));
    if (!page.total) return card(null, nothing(filters));
    return [awaited(get("/stats", filters), (stats) => summary(stats, filters)), list(session, filters, page)];
  };
  const topic = !session.routes.length && muted("on ", mono(session.topics[0]));
  return [heading("Dead letters", topic), filterBar(session, "/letters", filters, "open"), awaited(page, draw)];
}

function nothing(filters) {
  const closed = link(url("/letters", { ...filters, state: "all" }), "Look among the closed ones too");
  if (!Object.keys(filters).length) return empty("No open dead letters", "Nothing waits for you. ", closed, ".");
  const all = link("/letters", "Clear the filters");
  return filters.state
    ? empty("No dead letter matches", all, ".")
    : empty("No open dead letter matches", closed, ". ", all, ".");
}

function summary({ histogram, groups, letters, redrives }, filters) {
  const zoom = (since, until) => url("/letters", { ...filters, since, until });
  const pending = redrives?.pending ? `, and ${count(redrives.pending)} are pending` : "";
  const cameBack =
    redrives && `Of ${count(redrives.redriven)} redriven in all, ${redrives.parked_again} came back${pending}.`;
  return h(
    "div.columns",
    {},
    histogram.length > 0 && card("Parked over time", chart(histogram, zoom), cameBack && muted(cameBack)),
    card("By error", clusters(groups, letters, filters)),
  );
}

function clusters(groups, letters, filters) {
  const all = groups.flatMap((group) => group.clusters.map((cluster) => ({ ...cluster, type: group.value })));
  const row = ({ id, type, message, sample_message, letters: own }) => {
    const href = id && url("/letters", { ...filters, error_type: STAND_INS.includes(type) ? null : type, cluster: id });
    const share = h("i", { style: { width: `${(100 * own) / letters}%` } });
    const text = h("span.clipped", {}, mono(type), " ", muted(message || "(no message)"));
    return h("a.cluster", { href, title: sample_message }, share, h("b", {}, count(own)), text);
  };
  const rest = all.reduce((left, cluster) => left - cluster.letters, letters);
  all.sort((one, other) => other.letters - one.letters);
  const rows = [...all, ...(rest > 0 ? [{ message: "in smaller clusters", letters: rest }] : [])].map(row);
  const more = h("details", {}, h("summary", {}, `${rows.length - CLUSTERS} more`), rows.slice(CLUSTERS));
  return h("div.clusters", {}, rows.slice(0, CLUSTERS), rows.length > CLUSTERS && more);
}

function list(session, filters, page) {
  const [title, buttons] = [h("h2"), h("div.buttons")];
  const box = (label, attributes) => h("input", { type: "checkbox", "aria-label": label, ...attributes });
  // A skipped record has left nothing to act on.
  const letters = page.items.filter(({ state }) => state !== "skipped");
  const draftName = `selection ${url("", filters)}`;
  const selected = new Set(draft(draftName));
  const boxes = new Map(
    letters.map(({ id }) => [id, box(`Select ${id}`, { checked: selected.has(id), onchange: () => offer() })]),
  );
  const clear = () => {
    selected.clear();
    selectAll({ target: { checked: false } });
  };
  const offer = () => {
    for (const [id, box] of boxes) selected[box.checked ? "add" : "delete"](id);
    const ids = [...selected];
    keepDraft(draftName, ids);
    const which = ids.length ? count(ids.length) : `all ${count(page.total)}`;
    const selection = ids.length ? { id: ids, state: filters.state } : filters;
    const button = ([action, label, tone]) =>
      control(session, `${label} ${which}…`, { href: url("/repair", { action, ...selection }) }, tone);
    const actions = [
      ["quarantine", "Quarantine"],
      ["discard", "Discard"],
      ["redrive", "Redrive", "primary"],
    ];
    fill(title, counted(page.total, "dead letter"), ids.length > 0 && `, ${ids.length} selected`);
    const unselect = ids.length > 0 && h("button.quiet", { onclick: clear }, "Select none");
    fill(buttons, unselect, filters.state?.[0] !== "skipped" && actions.map(button));
  };
  const selectAll = ({ target }) => {
    for (const box of boxes.values()) box.checked = target.checked;
    offer();
  };
  const columns = [
    session.may_act && [box("Select this page", { onchange: selectAll }), ({ id }) => boxes.get(id), "tight"],
    ...letterColumns(session),
    ["Trace", ({ trace_id }) => trace_id && h("span.mono", { title: trace_id }, `${trace_id.slice(0, 8)}…`), "tight"],
  ];
  offer();
  const rows = table(columns.filter(Boolean), page.items);
  return card(null, h("div.heading", {}, title, buttons), rows, pager("/letters", filters, page));
}

export function letterColumns(session) {
  const error = ({ error_type, error_message }) =>
    h("span", { title: error_message }, mono(error_type), " ", muted(error_message));
  const columns = [
    ["Letter", ({ id }) => letterLink(id), "tight"],
    ["Parked", ({ parked_at }) => time(parked_at), "tight"],
    ["State", ({ state, redrives }) => [stateBadge(state), redrives > 0 && muted(` after ${redrives}×↺`)], "tight"],
    session.routes.length > 1 && ["Route", ({ route }) => route, "tight"],
    ["Class", (letter) => letter.class, "tight"],
    ["Key", ({ original_key }) => h("div.mono.key", { title: original_key }, orNull(original_key)), "tight"],
    ["Error", error, "clipped"],
  ];
  return columns.filter(Boolean);
}
