import assert from "node:assert/strict";
import { test } from "node:test";

import { fakeMessage } from "./nixie.ts";
import { process } from "./processor.ts";

test("a loan is forwarded", () => {
  const message = fakeMessage('{"copies": 1}');
  process(message, { output: "valid" });
  assert.equal(message.sent[0]?.output, "valid");
});

test("an empty loan is rejected", () => {
  assert.throws(() => process(fakeMessage('{"copies": 0}'), {}), { hint: "rejected" });
});
