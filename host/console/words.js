// Numbers, times, states and values, as people read them.

import { segment } from "./api.js";
import { badge, h, link, mono, muted } from "./dom.js";

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];
const STATE_TONES = { open: "warn", uncertain: "bad", redriven: "good" };
const DIGEST = /@sha256:([0-9a-f]{12})[0-9a-f]*$/;
const JSON_TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const MAX_INDENT = 40;

export const count = (number) => (number === null ? "?" : number.toLocaleString("en"));
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const stateBadge = (state) => badge(STATE_TONES[state] ?? "plain", state);
export const letterLink = (id) => link(`/letters/${segment(id)}`, mono(id));
export const pluginLabel = (label) => h("span.mono", { title: label }, label.replace(DIGEST, "@$1"));

export function rate(perSecond) {
  if (perSecond === null) return "…/s";
  const digits = perSecond < 1 ? 2 : Number(perSecond < 10);
  return `${perSecond.toLocaleString("en", { maximumFractionDigits: digits })}/s`;
}

export function span(millis) {
  const [unit, size] = UNITS.find(([, size]) => millis >= size) ?? ["ms", 1];
  return `${Math.floor(millis / size)} ${unit}`;
}

// It goes on counting while the page is open.
export const age = (at) => h("time", { "data-at": at, title: clock(at) }, relative(at));

export function tickAges() {
  for (const element of document.querySelectorAll("[data-at]")) {
    const text = relative(Number(element.dataset.at));
    if (element.textContent !== text) element.textContent = text;
  }
}

function relative(at) {
  const past = Date.now() - at;
  if (Math.abs(past) < 1000) return "just now";
  return past > 0 ? `${span(past)} ago` : `in ${span(-past)}`;
}

// In the reader's time zone. A producer may stamp a time that no calendar has.
export function clock(at) {
  return Number.isNaN(new Date(at).getTime()) ? String(at) : new Date(at).toLocaleString("sv");
}

export function time(at) {
  return at === null ? null : h("time", { title: new Date(at).toJSON() }, clock(at));
}

// A field that the API gives as NAME, or as NAME_base64 if it is not UTF-8.
export function textOf(object, name) {
  const encoded = object[`${name}_base64`];
  if (encoded === undefined) return object[name];
  return atob(encoded).replace(/[^\n -~]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

// An event keeps only the start of a value, so that may end in the middle of a character.
export function fromBase64(encoded) {
  return new TextDecoder().decode(Uint8Array.from(atob(encoded), (byte) => byte.charCodeAt(0)));
}

export function orNull(text) {
  if (text === null) return muted("null");
  return text === "" ? muted("empty") : text;
}

// `null` if it is not JSON. Only spaces are added: parsing it would round its numbers and reorder its keys.
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let depth = 0;
  const line = (step) => {
    depth += step;
    return `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  };
  const spaced = (token) => {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    if (token === ",") return token + line(0);
    return token === ":" ? ": " : token;
  };
  return text.match(JSON_TOKENS).map(spaced).join("");
}
