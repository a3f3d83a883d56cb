import { Failure, type Message, type Settings, json } from "./nixie.ts";

/** Does the work for one record. It may be called again for the same one, and may be `async`. */
export function process(message: Message, settings: Settings): void {
  const loan = json(message) as { copies?: unknown } | null; // a `corrupt` failure if it is not JSON
  if (typeof loan?.copies !== "number") {
    throw new Failure("DESERIALIZE", "`copies` is not a number", "corrupt");
  }
  if (loan.copies < 1) {
    throw new Failure("loan.empty", "a loan needs a copy", "rejected");
  }
  // One of the route's `outputs`, for the valid loans.
  if (typeof settings.output === "string") {
    message.forward(settings.output);
  }
}
