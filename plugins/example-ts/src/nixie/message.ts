// The record that a plugin is called for.

import { Failure } from "./failure.ts";
import { parseJson } from "./json.ts";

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

/** The value or the key as JSON, or a `corrupt` failure of type `DESERIALIZE`. Avro and Protobuf are decoded first. */
export function json(message: Message, part: "value" | "key" = "value"): unknown {
  try {
    return parseJson((part === "key" ? message.keyJson() : message.valueJson()) ?? "");
  } catch (error) {
    const cause = (error as { payload?: { message: string } }).payload?.message ?? String(error);
    throw new Failure("DESERIALIZE", cause, "corrupt");
  }
}
