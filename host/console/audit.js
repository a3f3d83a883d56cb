// What was done to letters, failing records and routes, by whom and why.

import { awaited, get, segment } from "./api.js";
import { badge, card, empty, h, heading, link, mono, muted, table } from "./dom.js";
import { filterBar, filtersInUrl, inUrl, pager } from "./filters.js";
import { counted, letterLink, pluginLabel, stateBadge, time } from "./words.js";

// These actions are about a failing record, which has no letter.
const RETRY_COMMANDS = { "retry-now": "retry requested", "give-up": "give-up requested" };
const ROUTE_ACTIONS = {
  pause: "paused",
  resume: "resumed",
  deploy: "deployed",
  promote: "promoted",
  rollback: "rolled back",
  reveal: "revealed",
};

export function auditPage(session) {
  const filters = filtersInUrl("before");
  const draw = (page) => {
    if (page.total) return card(counted(page.total, "event"), eventTable(page.items), pager("/audit", filters, page));
    if (Object.keys(filters).length) return card(null, empty("No event matches", link("/audit", "Clear the filters")));
    return card(null, empty("No events yet", "All that people do with nixie, and each skip, will be listed here."));
  };
  const page = get("/audit", { ...filters, before: inUrl("before") });
  const results = filters.batch && link(`/batches/${segment(filters.batch[0])}`, "How the batch's records ended");
  return [heading("Audit", results), filterBar(session, "/audit", filters, "all"), awaited(page, draw)];
}

export function eventTable(events) {
  const columns = [
    ["When", ({ at }) => time(at), "tight"],
    ["What", outcome, "tight"],
    ["To", subject],
    ["By", ({ operator, principal }) => [operator, principal && h("div", {}, muted(`as ${principal}`))], "tight"],
    ["Why", why],
    ["Batch", ({ batch }) => batch && link(`/batches/${segment(batch)}`, mono(batch)), "tight"],
  ];
  return table(columns, events);
}

function outcome({ action, step, state }) {
  if (step === "undone") return badge("bad", "not sent");
  if (Object.hasOwn(RETRY_COMMANDS, action)) return badge("plain", RETRY_COMMANDS[action]);
  if (Object.hasOwn(ROUTE_ACTIONS, action)) return badge("info", ROUTE_ACTIONS[action]);
  return stateBadge(action === "skip" ? "skipped" : state);
}

function subject(event) {
  const { action, id, consumer_group, release, plugin, stage, commit } = event;
  if (!Object.hasOwn(ROUTE_ACTIONS, action) || id) return letter(event);
  return [
    mono(consumer_group),
    release && h("div", {}, muted(mono(release), " ", pluginLabel(plugin), `, ${stage}`)),
    commit && h("div", {}, muted("commit ", mono(commit))),
  ];
}

// A skipped record has no letter but its event.
function letter({ action, id, event_id, new_id, original_topic, original_partition, original_offset }) {
  if (Object.hasOwn(RETRY_COMMANDS, action)) {
    return mono(id ?? `${original_topic}:${original_partition}:${original_offset}`);
  }
  const own = id ?? event_id;
  return [own && letterLink(own), new_id && h("div", {}, muted("→ ", mono(new_id)))];
}

function why({ action, reason, cause, fix, error_type, mask, value_sha256, value_sha256_before }) {
  if (action === "skip") return mono(error_type);
  const how = fix?.replace(/^edit\b.*/, "edited").replace(/^file\b.*/, "edited in a file");
  const isChanged = mask ? Boolean(fix) : value_sha256 !== value_sha256_before;
  const change = isChanged && h("div", { title: fix }, muted("value: ", mono(how)));
  return [reason, change, cause && h("div", {}, muted(cause))];
}
