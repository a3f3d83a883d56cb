// JSON that keeps every number. `JSON.parse` would turn 9007199254740993123 into 9007199254740993000.

const decoder = new TextDecoder("utf-8", { fatal: true });
const encoder = new TextEncoder();
/** A `number` keeps 15 digits, so only a text that has one of these needs a closer look. */
const LARGE_EXPONENT = /\d[eE][+-]?\d{3}/;
/** The engine searches for this ten times as fast as for the same with `{16}`. */
const MANY_DIGITS = new RegExp("[\\d.]".repeat(16));
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** A decimal that no `number` is equal to. It is written back as it came; arithmetic uses the nearest `number`. */
export class Decimal {
  constructor(readonly text: string) {
    if (typeof JSON.parse(text) !== "number") throw new TypeError("a Decimal takes the text of a JSON number");
  }

  valueOf(): number {
    return Number(this.text);
  }

  toString(): string {
    return this.text;
  }

  toJSON(): never {
    throw new TypeError("JSON.stringify would round this number; use nixie's toJson");
  }
}

/** Like `JSON.parse`, but an integer beyond 2^53 is a `bigint`, and a decimal that would be rounded is a `Decimal`. */
export function parseJson(source: Uint8Array | string): unknown {
  const text = typeof source === "string" ? source : decoder.decode(source);
  const rounded: unknown = JSON.parse(text);
  if (!MANY_DIGITS.test(text) && !LARGE_EXPONENT.test(text)) return rounded;
  const quoted = text.replace(STRING_OR_NUMBER, (token) => (token[0] === '"' || fits(token) ? token : `"${token}"`));
  return quoted.length === text.length ? rounded : restored(rounded, JSON.parse(quoted));
}

/** Like `JSON.stringify`, as UTF-8. It also writes a `bigint` and a `Decimal`, and throws at NaN and Infinity. */
export function toJson(value: unknown): Uint8Array {
  return encoder.encode(written(value) ?? "null");
}

function isInteger(token: string): boolean {
  return !/[.eE]/.test(token);
}

function fits(token: string): boolean {
  const nearest = Number(token);
  if (isInteger(token)) return Number.isSafeInteger(nearest);
  return Number.isFinite(nearest) && significantDigits(String(nearest)) === significantDigits(token);
}

function significantDigits(token: string): string {
  return token.replace(/[eE].*|[-.]/g, "").match(/[1-9](?:\d*[1-9])?/)?.[0] ?? "";
}

/** The two trees are alike, except that `quoted` has a string wherever `rounded` has a number that has changed. */
function restored(rounded: unknown, quoted: unknown): unknown {
  if (typeof rounded === "number" && typeof quoted === "string") {
    return isInteger(quoted) ? BigInt(quoted) : new Decimal(quoted);
  }
  if (typeof rounded === "object" && rounded !== null) {
    const [fields, others] = [rounded, quoted] as [Record<string, unknown>, Record<string, unknown>];
    for (const name of Object.keys(fields)) fields[name] = restored(fields[name], others[name]);
  }
  return rounded;
}

function written(value: unknown): string | undefined {
  if (typeof value === "bigint" || value instanceof Decimal) return value.toString();
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`JSON has no ${value}`);
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if ("toJSON" in value && typeof value.toJSON === "function") return written(value.toJSON());
  if (Array.isArray(value)) return `[${Array.from(value, (item) => written(item) ?? "null").join(",")}]`;
  const fields = Object.entries(value).flatMap(([name, field]) => {
    const text = written(field);
    return text === undefined ? [] : `${JSON.stringify(name)}:${text}`;
  });
  return `{${fields.join(",")}}`;
}
