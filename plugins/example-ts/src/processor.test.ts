import assert from "node:assert/strict";
import { test } from "node:test";

import { fakeMessage, fakeService, http } from "./nixie.ts";
import { process } from "./processor.ts";

test("a loan is forwarded", () => {
  const message = fakeMessage('{"copies": 1}');
  process(message, { output: "valid" });
  assert.equal(message.sent[0]?.output, "valid");
});

test("an empty loan is rejected", () => {
  assert.throws(() => process(fakeMessage('{"copies": 0}'), {}), { hint: "rejected" });
});

test("a service that is down is no fault of the loan", () => {
  const requests = fakeService(() => new http.Response(503, "busy"));
  const loan = '{"id":9007199254740993123,"copies":1}';
  assert.throws(() => process(fakeMessage(loan), { url: "http://library/loans" }), { hint: "transient" });
  assert.equal(new TextDecoder().decode(requests[0]?.body), loan);
});
