import assert from "node:assert/strict";
import { test } from "node:test";

import { classify } from "./classifier.ts";
import { Failure, fakeMessage } from "./nixie.ts";

const classOf = (errorType: string, message: string) =>
  classify(fakeMessage("{}"), new Failure(errorType, message))?.class;

test("a duplicate is harmless", () => {
  assert.equal(classOf("http.409", "loan exists"), "harmless");
});

test("only a missing member is worth a retry", () => {
  assert.equal(classOf("http.404", "member not found"), "transient");
  assert.equal(classOf("http.404", "book not found"), undefined);
});
