// One letter: why it failed, what it holds, and what has been done about it.

import { awaited, get, post, segment } from "./api.js";
import { eventTable } from "./audit.js";
import {
  card,
  confirmed,
  control,
  facts,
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
  url,
} from "./dom.js";
import { count, counted, fromBase64, indented, orNull, pluginLabel, stateBadge, textOf, time } from "./words.js";

const SHOWN_CHARACTERS = 200_000;
const SHOWN_HEADERS = 200;
const MAX_SENT_VALUES = 3;
const HEADER_CHARACTERS = 2000;

export function letterPage(session, id) {
  const [state, buttons] = [h("span"), h("div.buttons")];
  const path = `/letters/${segment(id)}`;
  const reveal = () =>
    confirmed({
      title: "Reveal what is masked?",
      text: "It is shown until you leave this page. Your name and your reason go into the audit.",
      verb: "Reveal",
      field: reasonField(true),
      act: async (form) => fill(place, draw(await post(`${path}/reveal`, { reason: form.get("reason") }))),
    });
  const draw = (letter) => {
    fill(state, stateBadge(letter.state));
    fill(buttons, letter.masked && control(session, "Reveal…", { onclick: reveal }), actions(session, letter));
    return [
      letter.problem && notice("bad", "The original record is not available", sentence(letter.problem)),
      h("div.columns", {}, failure(letter), record(letter)),
      letter.schema_problem && notice("warn", "The value is not decoded", sentence(letter.schema_problem)),
      value(letter),
      letter.history.filter(hasSentValue).slice(-MAX_SENT_VALUES).map(sentValue),
      h("div.columns", {}, headers(letter), letter.stack && card("Stack", h("pre", {}, letter.stack))),
      card("History", letter.history.length ? eventTable(letter.history) : muted("Nobody has acted on it yet.")),
    ];
  };
  const place = awaited(get(path), draw);
  return [heading(id, state, buttons), place];
}

function actions(session, { id, state, problem }) {
  const button = (label, action, tone, edit) => {
    const href = url("/repair", { action, id, state: state === "open" ? null : state, edit });
    return control(session, label, { href }, tone);
  };
  if (state === "skipped") return null;
  const isPending = state === "open" || state === "uncertain";
  return [
    isPending && [button("Quarantine…", "quarantine"), button("Discard…", "discard")],
    !problem && button(state === "redriven" ? "Redrive again…" : "Redrive…", "redrive"),
    !problem && button("Edit and redrive…", "redrive", isPending ? "primary" : "plain", "value"),
  ];
}

function failure(letter) {
  const { error_type, trace_id, trace_url, details, processor, classifier } = letter;
  const trace = trace_url ? h("a", { href: trace_url, rel: "noreferrer" }, mono(trace_id), " ↗") : mono(trace_id);
  const pairs = [
    ["Error type", error_type && link(url("/letters", { error_type }), mono(error_type))],
    ["Class", letter.class],
    ["Attempts", letter.retry_count],
    ["Trace", trace_id && trace],
    ["Processor", processor && pluginLabel(processor)],
    ["Classifier", classifier && pluginLabel(classifier)],
    ["Details", detailLines(details)],
  ];
  return card("Failure", letter.error_message && h("p.message", {}, letter.error_message), facts(pairs));
}

// One for each field that says something, under its path. A plugin's own details are pairs of a name and a text.
function detailLines(details) {
  const lines = (value, path) => {
    if (value === null || value === undefined) return [];
    if (typeof value !== "object") return [h("div", {}, mono(path && muted(`${path}: `), value))];
    const isPairs = Array.isArray(value) && value.every((pair) => Array.isArray(pair) && pair.length === 2);
    const entries = isPairs ? value : Object.entries(value);
    return entries.flatMap(([name, part]) => lines(part, path ? `${path}.${name}` : name));
  };
  const all = lines(details, null);
  return all.length > 0 && all;
}

function record(letter) {
  const place = [letter.original_topic, letter.original_partition, letter.original_offset];
  const origin = place.every((part) => part !== null) && place.join(":");
  const siblings = origin && link(url("/letters", { origin, state: "all" }), "all its dead letters");
  const pairs = [
    ["Key", mono(orNull((letter.key_json ?? textOf(letter, "key"))?.slice(0, HEADER_CHARACTERS) ?? null))],
    ["Origin", origin ? [mono(origin), " · ", siblings] : letter.original_topic],
    ["Route", letter.route && [letter.route, letter.owner && muted(` · owner ${letter.owner}`)]],
    ["Group", letter.consumer_group],
    ["Produced", time(letter.original_timestamp)],
    ["First failed", time(letter.first_fail_ts)],
    ["Parked", time(letter.parked_at)],
    ["Came back from", letter.redrives > 0 && counted(letter.redrives, "redrive")],
    ["Format", letter.format],
  ];
  return card("Record", facts(pairs));
}

function value(letter) {
  const text = letter.value_json ?? textOf(letter, "value");
  const isDecoded = letter.value_json !== undefined;
  if (text === null) return card("Value", muted(letter.state === "skipped" ? "The audit has none." : "It is null."));
  const isText = letter.value_base64 === undefined;
  const bytes = isText ? letter.value : Uint8Array.from(atob(letter.value_base64), (byte) => byte.charCodeAt(0));
  const file = new Blob([bytes], { type: "application/octet-stream" });
  const [start, isCut] = [text.slice(0, SHOWN_CHARACTERS), text.length > SHOWN_CHARACTERS];
  const pretty = (isText || isDecoded) && !isCut ? indented(text) : null;
  const shown = h("pre.value", {}, pretty ?? start);
  const onchange = ({ target }) => fill(shown, target.checked ? pretty : start);
  const notes = [
    letter.masked ? "masked" : counted(file.size, "byte"),
    isDecoded ? `shown as JSON, by schema ${letter.schema_id}` : !isText && "not UTF-8",
    isCut && `the first ${count(SHOWN_CHARACTERS)} characters are shown`,
    letter.state === "skipped" && "as far as the audit keeps it",
  ];
  const buttons = [
    pretty && h("label.check", {}, h("input", { type: "checkbox", checked: true, onchange }), "Indent"),
    h("a.button", { href: URL.createObjectURL(file), download: letter.id.replaceAll(":", "-") }, "Download"),
  ];
  const about = muted(notes.filter(Boolean).join(" · "));
  return card(null, h("div.heading", {}, h("h2", {}, "Value"), about, h("div.buttons", {}, buttons)), shown);
}

const hasSentValue = ({ action, step, value_base64 }) => action === "redrive" && step !== "undone" && value_base64;

function sentValue({ id, at, operator, mask, value_base64, value_json, value_length }) {
  const text = value_json ?? fromBase64(value_base64);
  const isCut = !mask && atob(value_base64).length < value_length;
  const about = muted("for ", mono(id), ` by ${operator}, `, time(at), isCut && " · as far as the audit keeps it");
  return card(
    null,
    h("div.heading", {}, h("h2", {}, "Value that was sent"), about),
    h("pre", {}, indented(text) ?? text),
  );
}

function headers({ headers }) {
  const cell = (name) => (header) => {
    const text = textOf(header, name);
    return mono(orNull(text?.slice(0, HEADER_CHARACTERS) ?? null), text?.length > HEADER_CHARACTERS && muted("…"));
  };
  const columns = [
    ["Name", cell("name"), "name"],
    ["Value", cell("value")],
  ];
  const more = headers.length - SHOWN_HEADERS;
  return card(
    "Headers",
    headers.length ? table(columns, headers.slice(0, SHOWN_HEADERS)) : muted("The record has none."),
    more > 0 && muted(sentence(`and ${count(more)} more; \`nixie dlt show\` has all.`)),
  );
}
