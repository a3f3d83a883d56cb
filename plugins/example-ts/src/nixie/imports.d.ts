// What the component imports from nixie.

declare module "nixie:plugin/batch@1.0.0" {
  export function next(): number;
  export function fail(failure: unknown): void;
  export function abandon(): never;
}

declare module "wasi:http/types@0.2.10" {
  export interface Variant {
    tag: string;
    val?: unknown;
  }
  interface Pollable {
    block(): void;
  }
  export class Fields {
    append(name: string, value: Uint8Array): void;
    entries(): [string, Uint8Array][];
  }
  export class OutgoingRequest {
    constructor(headers: Fields);
    body(): OutgoingBody;
    setMethod(method: Variant): void;
    setScheme(scheme: Variant): void;
    setAuthority(authority: string | undefined): void;
    setPathWithQuery(path: string): void;
  }
  export class OutgoingBody {
    write(): { checkWrite(): bigint; write(bytes: Uint8Array): void; subscribe(): Pollable };
    static finish(body: OutgoingBody, trailers: undefined): void;
  }
  export interface FutureIncomingResponse {
    subscribe(): Pollable;
    get(): { val: { tag: "ok"; val: IncomingResponse } | { tag: "err"; val: Variant } };
  }
  export interface IncomingResponse {
    status(): number;
    headers(): Fields;
    consume(): { stream(): { blockingRead(length: bigint): Uint8Array } };
  }
  export function httpErrorCode(error: object): Variant | undefined;
}

declare module "wasi:http/outgoing-handler@0.2.10" {
  import type { FutureIncomingResponse, OutgoingRequest } from "wasi:http/types@0.2.10";

  export function handle(request: OutgoingRequest, options: undefined): FutureIncomingResponse;
}
