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

const utf8 = new TextDecoder("utf-8", { fatal: true });

/** The value or the key as JSON, or a `corrupt` failure of type `DESERIALIZE`. Avro and Protobuf are decoded first. */
export function json(message: Message, part: "value" | "key" = "value"): unknown {
  try {
    const bytes = part === "key" ? message.keyJson() : message.valueJson();
    return JSON.parse(utf8.decode(bytes));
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

interface WitBatch {
  next(): number;
  fail(failure: WitFailure): void;
  abandon(): never;
}

/**
 * One record of a batch. A promise that `process` did not await may use it after the next record has begun. The batch is
 * then abandoned, or its output would be lost in silence. In a single call, that use is a trap.
 */
class BatchMessage implements Message {
  #message: Message | undefined;
  #value: Uint8Array | undefined;
  #batch: WitBatch;

  constructor(batch: WitBatch, message: Message, value: Uint8Array) {
    this.#batch = batch;
    this.#message = message;
    this.#value = value.length > 0 ? value : undefined;
  }

  end(): void {
    this.#message = undefined;
  }

  get #host(): Message {
    return this.#message ?? this.#batch.abandon();
  }

  key() {
    return this.#host.key();
  }
  value() {
    return this.#value?.slice() ?? this.#host.value();
  }
  valueJson() {
    return this.#value?.slice() ?? this.#host.valueJson();
  }
  keyJson() {
    return this.#host.keyJson();
  }
  header(name: string) {
    return this.#host.header(name);
  }
  headers() {
    return this.#host.headers();
  }
  origin() {
    return this.#host.origin();
  }
  attempt() {
    return this.#host.attempt();
  }
  redrives() {
    return this.#host.redrives();
  }
  emit(output: string, key: Uint8Array | undefined, value: Uint8Array | undefined, headers: Header[]) {
    this.#host.emit(output, key, value, headers);
  }
  forward(output: string) {
    this.#host.forward(output);
  }
}

type Process = (message: Message, settings: Settings) => void | Promise<void>;

export function processor(process: Process) {
  return {
    async process(message: Message): Promise<void> {
      try {
        await process(message, settings);
      } catch (error) {
        throw toWit(error);
      }
    },
  };
}

export function batchProcessor(process: Process, batch: WitBatch) {
  return {
    async processBatch(message: Message, values: Uint8Array, offsets: Uint32Array): Promise<void> {
      for (let index = batch.next(); index >= 0; index = batch.next()) {
        const present = new BatchMessage(batch, message, values.subarray(offsets[index], offsets[index + 1]));
        try {
          await process(present, settings);
        } catch (error) {
          batch.fail(toWit(error));
        }
        present.end();
      }
    },
  };
}

function toWit(error: unknown): WitFailure {
  if (!(error instanceof Failure)) panic(error);
  const { errorType, message, hint } = error;
  return { errorType, message, hint, ...annotations(error) };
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
