import type { Failure, Message, Verdict } from "./nixie.ts";

/** Would the same input give another result next time? `undefined` leaves it to the failure's hint. */
export function classify(_message: Message, failure: Failure): Verdict | undefined {
  // The work was done before.
  if (failure.errorType === "http.409") {
    return { class: "harmless" };
  }
  // A new member may not have reached the service yet.
  if (failure.errorType === "http.404" && failure.message.includes("member")) {
    return { class: "transient", retryAfterMs: 300_000 };
  }
  return undefined;
}
