// Sends the requests of `http` over `wasi:http`. Unlike `fetch`, that tells a timeout from a denied origin.

import { handle } from "wasi:http/outgoing-handler@0.2.10";
import * as wasi from "wasi:http/types@0.2.10";

import { Failure } from "./failure.ts";
import { connectFailure, deniedFailure, type Request, Response, timeoutFailure, transport } from "./http.ts";

const READ_BYTES = BigInt(64 * 1024);
/** Only the start of an error's body is of use, but reading an ordinary one whole keeps its connection. */
const ERROR_BODY_BYTES = 256 * 1024;
const URL_PARTS = /^(https?):\/\/([^/?]*)\/?(.*)$/is;

transport.send = (request) => {
  const head = headOf(request);
  const body = head.body();
  const pending = orFailure(() => handle(head, undefined));
  return using(pending, () => {
    write(body, request.body);
    using(pending.subscribe(), (ready) => ready.block());
    const answer = pending.get().val;
    if (answer.tag === "err") throw failureOf(answer.val);
    return using(answer.val, read);
  });
};

function headOf({ method, url, headers, body }: Request): wasi.OutgoingRequest {
  const invalid = (cause: string) => new Failure("http.invalid", cause, "defect");
  const badUrl = () => invalid("the URL must look like http://host:port/path");
  const [, scheme, authority, path] = URL_PARTS.exec(url) ?? [];
  if (scheme === undefined) throw badUrl();

  const fields = new wasi.Fields();
  const hasBody = body.length > 0 || !["GET", "HEAD"].includes(method);
  for (const [name, value] of Object.entries(hasBody ? { ...headers, "content-length": `${body.length}` } : headers)) {
    try {
      fields.append(name, new TextEncoder().encode(value));
    } catch {
      drop(fields);
      throw invalid(`the header \`${name}\` cannot be sent`);
    }
  }
  const head = new wasi.OutgoingRequest(fields);
  let problem = invalid.bind(null, `\`${method}\` is not an HTTP method`);
  try {
    head.setMethod({ tag: "other", val: method });
    problem = badUrl;
    head.setScheme({ tag: scheme.toUpperCase() });
    head.setAuthority(authority);
    head.setPathWithQuery(`/${path}`);
  } catch {
    drop(head);
    throw problem();
  }
  return head;
}

function write(body: wasi.OutgoingBody, bytes: Uint8Array): void {
  // A server may answer without reading the body: then the answer counts, not the failed write.
  const mayFail = (step: () => void) => {
    try {
      step();
    } catch (error) {
      const cause = payloadOf(error);
      if (cause.tag === "last-operation-failed") drop(cause.val as object);
    }
  };
  using(body.write(), (stream) =>
    mayFail(() => {
      for (let sent = 0; sent < bytes.length; ) {
        const room = Number(stream.checkWrite());
        if (room === 0) using(stream.subscribe(), (ready) => ready.block());
        else stream.write(bytes.subarray(sent, sent + room));
        sent += room;
      }
    }),
  );
  mayFail(() => wasi.OutgoingBody.finish(body, undefined));
}

function read(incoming: wasi.IncomingResponse): Response {
  const status = incoming.status();
  const entries = using(incoming.headers(), (fields) => fields.entries());
  const headers = Object.fromEntries(entries.reverse().map(([name, value]) => [name, new TextDecoder().decode(value)]));
  const chunks: Uint8Array[] = [];
  let length = 0;
  const broken = using(incoming.consume(), (body) =>
    using(body.stream(), (stream) => {
      try {
        while (status < 300 || length < ERROR_BODY_BYTES) {
          const chunk = stream.blockingRead(READ_BYTES);
          chunks.push(chunk);
          length += chunk.length;
        }
      } catch (error) {
        const cause = payloadOf(error);
        if (cause.tag !== "closed") return using(cause.val as object, wasi.httpErrorCode) ?? cause;
      }
      return undefined;
    }),
  );
  // An error's status says what has happened, whatever becomes of its body.
  if (broken && status < 300) return new Response(status, failureOf(broken), headers);
  const body = new Uint8Array(length);
  length = 0;
  for (const chunk of chunks) {
    body.set(chunk, length);
    length += chunk.length;
  }
  return new Response(status, body, headers);
}

function orFailure<T>(call: () => T): T {
  try {
    return call();
  } catch (error) {
    throw failureOf(payloadOf(error));
  }
}

function failureOf({ tag, val }: wasi.Variant): Failure {
  if (tag === "HTTP-request-denied") return deniedFailure();
  if (tag.endsWith("-timeout")) return timeoutFailure();
  return connectFailure(typeof val === "string" ? val : tag);
}

/** The bindings throw an import's error inside an exception. Any other exception is thrown on. */
function payloadOf(error: unknown): wasi.Variant {
  const payload = (error as { payload?: wasi.Variant }).payload;
  if (payload === undefined) throw error;
  return payload;
}

/** An instance has few handles, and the garbage collector would free them too late. */
function using<R extends object, T>(resource: R, work: (resource: R) => T): T {
  try {
    return work(resource);
  } finally {
    drop(resource);
  }
}

function drop(resource: object): void {
  const dispose = (Symbol as { dispose?: symbol }).dispose ?? Symbol.for("dispose");
  (resource as Record<symbol, () => void>)[dispose]?.();
}
