// How a value would change, line by line.

import { h, muted } from "./dom.js";
import { indented, orNull } from "./words.js";

const CONTEXT_LINES = 2;
const MAX_LINES = 200;
const LINE_CHARACTERS = 600;
// Beyond this the changed stretch is shown as replaced whole.
const MAX_COMPARISONS = 1_000_000;
const MAX_INDENTED = 1_000_000;

export function diff(before, after) {
  const pretty = [before, after].map((text) => (text && text.length < MAX_INDENTED ? indented(text) : null));
  // Indenting would hide a change of spacing.
  const isPretty = !pretty.includes(null) && (before === after || pretty[0] !== pretty[1]);
  const [old, fresh] = (isPretty ? pretty : [before, after]).map((text) => text?.split("\n") ?? []);
  const lines = before === after ? old.map((text) => [" ", text]) : inContext(compared(old, fresh));
  const shown = lines.slice(0, before === after ? 8 : MAX_LINES);
  const rest = shown.length < lines.length && h("div.same", {}, `… and ${lines.length - shown.length} more lines`);
  return h("pre.diff", {}, before === null && h("div.same", {}, orNull(null)), shown.map(line), rest);
}

function sameAtEnds(one, other) {
  const most = Math.min(one.length, other.length);
  let [start, end] = [0, 0];
  while (start < most && one[start] === other[start]) start++;
  while (start + end < most && one.at(-1 - end) === other.at(-1 - end)) end++;
  return [start, end];
}

// Pairs of a sign and a line, by the longest common subsequence.
function compared(old, fresh) {
  const [start, end] = sameAtEnds(old, fresh);
  const [gone, come] = [old, fresh].map((lines) => lines.slice(start, lines.length - end));
  const isSmall = gone.length * come.length <= MAX_COMPARISONS;
  const common = Array.from({ length: isSmall ? gone.length + 1 : 0 }, () => new Uint16Array(come.length + 1));
  for (let i = common.length - 2; i >= 0; i--) {
    for (let j = come.length - 1; j >= 0; j--) {
      common[i][j] = gone[i] === come[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const middle = [];
  for (let [i, j] = [0, 0]; i < gone.length || j < come.length; ) {
    const mayKeep = isSmall && i < gone.length && j < come.length;
    if (mayKeep && gone[i] === come[j]) {
      middle.push([" ", gone[i++]]);
      j++;
    } else if (i < gone.length && (!mayKeep || common[i + 1][j] >= common[i][j + 1])) middle.push(["-", gone[i++]]);
    else middle.push(["+", come[j++]]);
  }
  const same = (lines) => lines.map((text) => [" ", text]);
  return [...same(old.slice(0, start)), ...middle, ...same(old.slice(old.length - end))];
}

// A stretch far from any change becomes one line.
function inContext(lines) {
  const isNear = (at) =>
    lines.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).some(([sign]) => sign !== " ");
  return lines.flatMap((line, at) => {
    if (isNear(at)) return [line];
    return at === 0 || isNear(at - 1) ? [[" ", "…"]] : [];
  });
}

// Of a line that is replaced by one other, the part that differs is marked and kept in view.
function line([sign, text], at, lines) {
  const [partnerSign, partner] = lines[sign === "-" ? at + 1 : at - 1] ?? [];
  const isPair = sign !== " " && partnerSign === (sign === "-" ? "+" : "-");
  const [start, end] = isPair ? sameAtEnds(text, partner) : [0, text.length];
  const cut = (part) => [part.slice(0, LINE_CHARACTERS), part.length > LINE_CHARACTERS && muted("…")];
  const from = Math.max(0, start - LINE_CHARACTERS / 4);
  const changed = text.slice(start, text.length - end);
  const parts = [from > 0 && muted("…"), text.slice(from, start), changed && h("mark", {}, cut(changed))];
  const kind = { " ": "same", "-": "gone", "+": "come" }[sign];
  return h(`div.${kind}`, {}, `${sign} `, parts, cut(text.slice(text.length - end)));
}
