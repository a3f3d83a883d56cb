// A fake message and a fake HTTP service, for `npm test`.

import type { Details } from "./failure.ts";
import { type Request, type Response, transport } from "./http.ts";
import type { Header, Message } from "./message.ts";

export interface Sent {
  output: string;
  key: Uint8Array | undefined;
  value: Uint8Array | undefined;
  headers: Header[];
}

/** A first attempt at `test:0:0`. */
export function fakeMessage(text?: string, keyText?: string, named: Details = {}): Message & { sent: Sent[] } {
  const bytes = (text?: string) => (text === undefined ? undefined : new TextEncoder().encode(text));
  const [key, value] = [bytes(keyText), bytes(text)];
  const headers = Object.entries(named).map(([name, text]) => ({ name, value: bytes(text) }));
  const sent: Sent[] = [];
  return {
    sent,
    key: () => key,
    value: () => value,
    valueJson: () => value,
    keyJson: () => key,
    header: (name) => bytes(named[name]),
    headers: () => headers,
    origin: () => ({ topic: "test", partition: 0, offset: BigInt(0) }),
    attempt: () => 1,
    redrives: () => 0,
    emit: (output, key, value, headers) => void sent.push({ output, key, value, headers }),
    forward: (output) => void sent.push({ output, key, value, headers }),
  };
}

/**
 * Answers HTTP requests from now on; until then they are denied. To fake an outage, throw `http.connectFailure(…)` or
 * `http.timeoutFailure()`. The returned list gets each request.
 */
export function fakeService(answer: (request: Request) => Response): Request[] {
  const requests: Request[] = [];
  transport.send = (request) => {
    requests.push(request);
    return answer(request);
  };
  return requests;
}
