// The form for a redrive, a discard or a quarantine. Nothing is done without a dry run of just that form.

import { awaited, get, post, segment } from "./api.js";
import { card, empty, fill, h, heading, link, loading, muted, notice, problem, reasonField, url } from "./dom.js";
import { draft, keepDraft } from "./drafts.js";
import { dryRun } from "./dry-run.js";
import { chips, filtersInUrl, inUrl } from "./filters.js";
import { counted, indented } from "./words.js";

const ACTIONS = {
  redrive: ["Redrive", "Sends each record back with its key and headers, and a new value if you give one."],
  discard: ["Discard", "Closes dead letters that need no more work. They stay on their topic until it expires them."],
  quarantine: ["Quarantine", "Copies dead letters to the quarantine topic, and closes them."],
};
const MASKED = "Each [masked:…] that you keep is sent as the data that it hides.";
const KEPT_IN_URL = ["to", "to_topic", "jq"];

export function repairPage(session) {
  const [action, filter] = [inUrl("action") ?? "redrive", filtersInUrl("action", "edit", ...KEPT_IN_URL)];
  if (!Object.hasOwn(ACTIONS, action)) return problem(new Error("`action` is one of redrive, discard and quarantine"));
  const [title, explanation] = ACTIONS[action];
  const isEdit = action === "redrive" && inUrl("edit") && filter.id?.length === 1;
  const answers = [get("/letters", { ...filter, size: 1 }), isEdit && get(`/letters/${segment(filter.id[0])}`)];
  const draw = ([{ total, items }, letter]) => {
    if (!total) return card(null, empty("No dead letter matches", "Somebody may have dealt with them already."));
    const which = h("div.heading", {}, h("h2", {}, link(url("/letters", filter), counted(total, "dead letter"))));
    const route = session.routes.find(({ name }) => name === items[0].route);
    const selection = card(null, which, chips(filter) || muted("Every open dead letter."));
    if (!session.may_act) return [selection, notice("warn", "This token can only read", "Sign in as an operator.")];
    return [
      selection,
      form({ action, filter }, title, route, letter ? (letter.value_json ? jsonEditor : editor)(letter) : null),
    ];
  };
  return [heading(title, muted(explanation)), awaited(Promise.all(answers), draw)];
}

function form(order, verb, route, edit) {
  const result = h("div.stack");
  const submit = h("button.primary", { type: "submit" }, "Dry run");
  let asked = null;
  // Not at each key: after many changes of the address, a browser ignores the next navigation.
  const onchange = () => {
    const values = new FormData(element);
    const kept = Object.fromEntries(KEPT_IN_URL.map((name) => [name, values.get(name)]));
    history.replaceState(null, "", url("/repair", { ...filtersInUrl(), ...kept }));
  };
  const draftName = `repair ${url("", { ...order.filter, action: order.action, edit: inUrl("edit") })}`;
  const oninput = ({ target }) => {
    const values = Object.fromEntries(new FormData(element));
    keepDraft(draftName, values);
    // A service that needed a slow redrive needs the next one slow too.
    if (target.name === "rate") keepDraft("rate", values.rate);
    // The reason changes nothing that a dry run shows.
    if (asked && target.name === "reason") {
      asked.reason = target.value || undefined;
      return;
    }
    asked = null;
    fill(result);
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    const whole = { ...order, ...fields(new FormData(element)), ...edit?.value() };
    [asked, submit.disabled] = [whole, true];
    fill(result, loading());
    const content = await post("/dry-runs", whole).then((answer) => dryRun(verb, whole, answer), problem);
    submit.disabled = false;
    // Otherwise the form has changed meanwhile.
    if (asked === whole) fill(result, content).scrollIntoView({ block: "start" });
  };
  const isRedrive = order.action === "redrive";
  const parts = [
    isRedrive && [edit?.field ?? jqField(), targets(route)],
    order.action === "quarantine" && topicField("Quarantine topic", route && "The route's own", !route),
    reasonField(!isRedrive),
    isRedrive && options(),
    h("div.heading", {}, submit, muted("A dry run writes nothing, and calls no service.")),
  ];
  const element = h("form.card.repair", { onchange, oninput, onsubmit }, parts);
  restore(element, { rate: draft("rate"), ...draft(draftName) });
  return [element, result];
}

function restore(form, values) {
  for (const [name, value] of Object.entries(values)) {
    const field = form.elements[name];
    if (!field || value === null) continue;
    if (field.type === "checkbox") field.checked = true;
    else field.value = value;
    if (value) field.closest?.("details")?.setAttribute("open", "");
  }
}

// Under the API's names, without those that are empty.
function fields(values) {
  const text = (name) => values.get(name) || undefined;
  const number = (name) => text(name) && Number(text(name));
  const goesToTopic = [undefined, "topic"].includes(text("to"));
  return {
    ...(goesToTopic ? { to_topic: text("to_topic")?.trim() } : { to: text("to") }),
    jq: text("jq")?.trim() || undefined,
    reason: text("reason"),
    rate: number("rate"),
    max_redrives: number("max_redrives"),
    force: values.has("force") || undefined,
    keep_going: values.has("keep_going") || undefined,
  };
}

function jqField() {
  const area = h("textarea.mono", { name: "jq", rows: 2, spellcheck: "false", placeholder: ".member |= ascii_upcase" });
  area.value = inUrl("jq") ?? "";
  return h("label", {}, h("span", {}, "Fix each JSON value with jq ", muted("or leave the values as they are")), area);
}

function jsonEditor({ value_json, schema_id, masked }) {
  const area = h("textarea.mono", { name: "value", rows: 10, spellcheck: "false" });
  area.value = indented(value_json) ?? value_json;
  const title = h("span", {}, "New value ", muted(`as JSON, which is encoded again under schema ${schema_id}`));
  return { field: h("label", {}, title, area, masked && muted(MASKED)), value: () => ({ value_json: area.value }) };
}

// A text area turns every line break into LF, so other values are edited in a form that it cannot damage.
function editor({ value, value_base64, masked }) {
  const hasCrLf = /\r\n/.test(value) && !/\r(?!\n)|(?<!\r)\n/.test(value);
  const isText = value_base64 === undefined && (hasCrLf || !/\r/.test(value));
  const encoded = () => btoa(Array.from(new TextEncoder().encode(value), (byte) => String.fromCharCode(byte)).join(""));
  const area = h("textarea.mono", { name: "value", rows: 10, spellcheck: "false" });
  area.value = isText ? (value ?? "") : (value_base64 ?? encoded());
  const hint = isText ? value === null && "it is null, and stays so if this is empty" : "in base64, to keep its bytes";
  const edited = () => {
    if (!isText) return { value_base64: area.value.replace(/\s/g, "") };
    if (value === null && !area.value) return {};
    return { value: hasCrLf ? area.value.replaceAll("\n", "\r\n") : area.value };
  };
  return {
    field: h("label", {}, h("span", {}, "New value ", muted(hint)), area, masked && muted(MASKED)),
    value: edited,
  };
}

function targets(route) {
  const chosen = inUrl("to") ?? (route?.has_retry_topic ? "route" : "source");
  const choice = (value, name, note) => {
    const radio = h("input", { type: "radio", name: "to", value, checked: value === chosen });
    return h("label.check", {}, radio, h("span", {}, name, " ", muted(note)));
  };
  return h(
    "fieldset",
    {},
    h("legend", {}, "Send to"),
    route?.has_retry_topic && choice("route", "The route", "last in its key's queue; only the failed group sees it"),
    choice("source", "The source", "on its own partition; other consumers see it again"),
    choice("topic", "Another topic", "the key decides the partition"),
    h("div.for-topic", {}, topicField("Topic", null, false)),
  );
}

function topicField(name, placeholder, required) {
  return h("label", {}, name, h("input.mono", { name: "to_topic", value: inUrl("to_topic"), placeholder, required }));
}

// With the flags by which nixie's messages name them.
function options() {
  const named = (text, flag) => h("span", {}, text, " ", h("code", {}, flag));
  const number = (name, attributes) => h("input", { type: "number", name, ...attributes });
  const box = (name) => h("input", { type: "checkbox", name });
  const rate = number("rate", { min: 0.01, step: "any", placeholder: "No limit" });
  const redrives = number("max_redrives", { min: 0, placeholder: 3 });
  const all = [
    h("label", {}, named("Dead letters a second", "rate"), rate),
    h("label", {}, named("Leave out a record that has been redriven this many times", "max_redrives"), redrives),
    h("label.check", {}, box("force"), named("Send also to a topic that is or may be compacted", "force")),
    h("label.check", {}, box("keep_going"), named("Go on even if most are parked again", "keep_going")),
  ];
  return h("details", {}, h("summary", {}, "More options"), h("div.stack", {}, all));
}
