// A processor that sends its output from a promise that it does not await.

import type { Message, Settings } from "./nixie.ts";

async function forwardLater(message: Message): Promise<void> {
  for (let step = 0; step < 5; step++) await Promise.resolve();
  message.forward("out");
}

export function process(message: Message, _settings: Settings): void {
  if (message.value()?.length === "later".length) void forwardLater(message);
}
