// The TypeScript processor of the cases that all SDKs share. `cases.jsonl` says what each record asks of it.

import { Failure, type Message, http, json, toJson } from "./nixie.ts";

interface Order {
  echo?: unknown;
  call?: string;
  method?: string;
  headers?: Record<string, string>;
  body?: unknown;
  accept?: number[];
  read?: "json" | "text";
  crash?: string;
}

export function process(message: Message): void {
  const order = json(message) as Order;
  let result = order.echo;
  if (order.crash !== undefined) {
    throw new RangeError(order.crash);
  }
  if (order.call !== undefined) {
    const { method = "POST", headers, body, accept } = order;
    const response = http.request(method, order.call, { headers, json: body, accept });
    result = order.read === "json" ? response.json() : order.read === "text" ? response.text() : response.status;
  }
  if (result === undefined) throw new Failure("order.empty", "it asks for nothing", "rejected", 1500, { a: "b" });
  message.emit("out", undefined, toJson(result), []);
}
