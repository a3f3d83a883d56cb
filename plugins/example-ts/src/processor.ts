import { Failure, type Message, type Settings, http, json, toJson } from "./nixie.ts";

/** Does the work for one record. It may be called again for the same one. */
export function process(message: Message, settings: Settings): void {
  const loan = json(message) as { id?: unknown; copies?: unknown } | null; // a `corrupt` failure if it is not JSON
  if (typeof loan?.copies !== "number") {
    throw new Failure("DESERIALIZE", "`copies` is not a number", "corrupt");
  }
  if (loan.copies < 1) {
    throw new Failure("loan.empty", "a loan needs a copy", "rejected");
  }
  if (typeof settings.url === "string") {
    // If the service fails, this throws a `Failure` with the right hint.
    const response = http.post(settings.url, { json: loan });
    message.emit("receipts", message.key(), toJson({ loan: loan.id, status: response.status }), []);
  }
  // One of the route's `outputs`, for the valid loans.
  if (typeof settings.output === "string") {
    message.forward(settings.output);
  }
}
