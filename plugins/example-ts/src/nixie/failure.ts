// What a processor throws, and what a classifier answers.

export type Class = "transient" | "systemic" | "rejected" | "corrupt" | "defect" | "harmless";
export type Details = Record<string, string>;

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
