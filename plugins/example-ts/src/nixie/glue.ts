// Turns plain functions into the exports of the WIT.

import { reportException } from "./exceptions.ts";
import { type Class, Failure, type Verdict } from "./failure.ts";
import { parseJson } from "./json.ts";
import type { Header, Message, Settings } from "./message.ts";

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
    settings = parseJson(settingsJson) as Settings;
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
  if (!(error instanceof Failure)) reportException(error);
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
        reportException(error);
      }
    },
  };
}

function annotations({ retryAfterMs, details }: Failure | Verdict) {
  const wait = Math.round(Math.min(Math.max(0, retryAfterMs ?? Number.NaN), Number.MAX_SAFE_INTEGER));
  return {
    retryAfterMs: Number.isNaN(wait) ? undefined : BigInt(wait),
    details: Object.entries(details ?? {}),
  };
}
