// nixie's plugin interface as types, a fake message for tests, and the glue to the WIT. No need to edit it.

export type Class = "transient" | "systemic" | "rejected" | "corrupt" | "defect" | "harmless";
export type Details = Record<string, string>;
/** The route's `settings`, or those of the release. */
export type Settings = Record<string, unknown>;

export interface Header {
  name: string;
  value?: Uint8Array | undefined;
}

export interface Origin {
  topic: string;
  partition: number;
  offset: bigint;
  timestampMs?: bigint | undefined;
}

/** One attempt at one Kafka record. It is valid only during the call. */
export interface Message {
  key(): Uint8Array | undefined;
  /** Undefined for a tombstone. */
  value(): Uint8Array | undefined;
  /** Decoded to JSON if it names a schema in a Schema Registry, and otherwise as it is. `json` parses it. */
  valueJson(): Uint8Array | undefined;
  keyJson(): Uint8Array | undefined;
  /** The last of that name. */
  header(name: string): Uint8Array | undefined;
  headers(): Header[];
  origin(): Origin;
  attempt(): number;
  redrives(): number;
  /** Sent to one of the route's `outputs`, if this attempt succeeds. */
  emit(output: string, key: Uint8Array | undefined, value: Uint8Array | undefined, headers: Header[]): void;
  /** Like `emit`, for the original record. */
  forward(output: string): void;
}

/** Throw it to fail an attempt. Any other exception is a trap. */
export class Failure extends Error {
  constructor(
    readonly errorType: string,
    message: string,
    readonly hint?: Class,
    readonly retryAfterMs?: number,
    readonly details: Details = {},
  ) {
    super(message);
  }
}

export interface Verdict {
  class: Class;
  retryAfterMs?: number;
  /** `dead-letter`, `quarantine`, `skip`, `hold` or the name of an output. */
  destination?: string;
  details?: Details;
}

/** The value or the key as JSON, or a `corrupt` failure of type `DESERIALIZE`. Avro and Protobuf are decoded first. */
export function json(message: Message, part: "value" | "key" = "value"): unknown {
  try {
    const bytes = part === "key" ? message.keyJson() : message.valueJson();
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch (error) {
    const cause = (error as { payload?: WitFailure }).payload?.message ?? String(error);
    throw new Failure("DESERIALIZE", cause, "corrupt");
  }
}

export interface Sent {
  output: string;
  key: Uint8Array | undefined;
  value: Uint8Array | undefined;
  headers: Header[];
}

/** A first attempt at `test:0:0`. */
export function fakeMessage(text?: string, keyText?: string, named: Details = {}): Message & { sent: Sent[] } {
  const bytes = (text?: string) => (text === undefined ? undefined : new TextEncoder().encode(text));
  const [key, value] = [bytes(keyText), bytes(text)];
  const headers = Object.entries(named).map(([name, text]) => ({ name, value: bytes(text) }));
  const sent: Sent[] = [];
  return {
    sent,
    key: () => key,
    value: () => value,
    valueJson: () => value,
    keyJson: () => key,
    header: (name) => bytes(named[name]),
    headers: () => headers,
    origin: () => ({ topic: "test", partition: 0, offset: BigInt(0) }),
    attempt: () => 1,
    redrives: () => 0,
    emit: (output, key, value, headers) => void sent.push({ output, key, value, headers }),
    forward: (output) => void sent.push({ output, key, value, headers }),
  };
}

interface WitFailure {
  errorType: string;
  message: string;
  hint: Class | undefined;
  retryAfterMs: bigint | undefined;
  details: [string, string][];
}

let settings: Settings = {};

export const lifecycle = {
  configure(settingsJson: string): void {
    settings = JSON.parse(settingsJson);
  },
};

export function processor(process: (message: Message, settings: Settings) => void | Promise<void>) {
  return {
    async process(message: Message): Promise<void> {
      try {
        await process(message, settings);
      } catch (error) {
        if (!(error instanceof Failure)) panic(error);
        const { errorType, message, hint } = error;
        throw { errorType, message, hint, ...annotations(error) } satisfies WitFailure;
      }
    },
  };
}

type Answer = Verdict | undefined;

export function classifier(
  classify: (message: Message, failure: Failure, settings: Settings) => Answer | Promise<Answer>,
) {
  return {
    async classify(message: Message, given: WitFailure) {
      const wait = given.retryAfterMs === undefined ? undefined : Number(given.retryAfterMs);
      const failure = new Failure(given.errorType, given.message, given.hint, wait, Object.fromEntries(given.details));
      try {
        const verdict = await classify(message, failure, settings);
        return verdict && { class: verdict.class, destination: verdict.destination, ...annotations(verdict) };
      } catch (error) {
        panic(error);
      }
    },
  };
}

function annotations({ retryAfterMs, details }: Failure | Verdict) {
  return {
    retryAfterMs: retryAfterMs === undefined ? undefined : BigInt(Math.max(0, Math.round(retryAfterMs))),
    details: Object.entries(details ?? {}),
  };
}

/** nixie puts such a line into the letter and not into its log, since it may quote the record. */
function panic(error: unknown): never {
  const place = error instanceof Error ? error.stack?.split("\n")[0] : undefined;
  console.error(`panicked at ${place ?? "a throw"}: ${error}`.replaceAll("\n", " "));
  throw new Error("uncaught exception");
}
