// HTTP calls whose failures carry the right hint, so that an outage is never blamed on records.

import { type Class, Failure } from "./failure.ts";
import { parseJson, toJson } from "./json.ts";

/** This much of an error's body becomes the failure's message. */
const MESSAGE_BYTES = 512;
/** These are about the credentials, the method or the protocol, which all records share. */
const SYSTEMIC = [401, 403, 405, 406, 407, 411, 415, 417, 421, 426, 428];

export interface Options {
  headers?: Record<string, string>;
  body?: Uint8Array | string;
  /** Sets the body and its `Content-Type`. */
  json?: unknown;
  /** These statuses give a response, as a 2xx does. Any other is a failure of type `http.STATUS`. */
  accept?: number[];
}

export interface Request {
  method: string;
  url: string;
  /** The names are in lower case. */
  headers: Record<string, string>;
  body: Uint8Array;
}

export class Response {
  #body: Uint8Array | Failure;
  #headers: Map<string, string>;

  /** A body that broke off is a `Failure`. It is thrown only if the body is read, since a 2xx is a success. */
  constructor(
    readonly status: number,
    body: Uint8Array | string | Failure = "",
    headers: Record<string, string> = {},
  ) {
    this.#body = typeof body === "string" ? new TextEncoder().encode(body) : body;
    this.#headers = new Map(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]));
  }

  header(name: string): string | undefined {
    return this.#headers.get(name.toLowerCase());
  }

  get body(): Uint8Array {
    if (this.#body instanceof Failure) throw this.#body;
    return this.#body;
  }

  text(): string {
    return new TextDecoder().decode(this.body);
  }

  /** An unreadable answer is the service's fault, so it is a `transient` failure. */
  json(): unknown {
    const body = this.body;
    try {
      return parseJson(body);
    } catch (error) {
      throw new Failure("http.body", String(error), "transient");
    }
  }
}

export const connectFailure = (cause: string) => new Failure("http.connect", cause, "transient");
export const timeoutFailure = () => new Failure("http.timeout", "the service did not answer in time", "transient");
export const deniedFailure = () =>
  new Failure("http.denied", "the origin is not in this plugin's `allow_http`", "systemic");

/** The component sends through nixie, and a test through its `fakeService`. */
export const transport = {
  send(_request: Request): Response {
    throw new Failure("http.denied", "a test must call `fakeService` first", "systemic");
  },
};

export const get = (url: string, options?: Options) => request("GET", url, options);
export const post = (url: string, options?: Options) => request("POST", url, options);

/** Waits for the response. It throws a `Failure` if there is none, or if its status is not 2xx or accepted. */
export function request(method: string, url: string, options: Options = {}): Response {
  const hasJson = options.json !== undefined;
  const headers: Request["headers"] = hasJson ? { "content-type": "application/json" } : {};
  for (const [name, value] of Object.entries(options.headers ?? {})) headers[name.toLowerCase()] = value;
  const given = hasJson ? toJson(options.json) : (options.body ?? "");
  const body = typeof given === "string" ? new TextEncoder().encode(given) : given;

  const response = transport.send({ method, url, headers, body });
  if ((response.status >= 200 && response.status < 300) || options.accept?.includes(response.status)) return response;
  const message = new TextDecoder().decode(response.body.subarray(0, MESSAGE_BYTES)).trim();
  throw new Failure(`http.${response.status}`, message, hint(response), retryAfterMs(response));
}

function hint(response: Response): Class {
  const { status } = response;
  // Redirects are not followed: the service has moved, for every record.
  if (SYSTEMIC.includes(status) || (status >= 300 && status < 400)) return "systemic";
  // The service itself says that a later attempt may succeed.
  if ([409, 413, 423].includes(status) && response.header("retry-after") !== undefined) return "transient";
  return status >= 400 && status < 500 && ![408, 425, 429].includes(status) ? "rejected" : "transient";
}

function retryAfterMs(response: Response): number | undefined {
  const text = response.header("retry-after")?.trim() ?? "";
  if (/^\d{1,15}(\.\d+)?$/.test(text)) return Number(text) * 1000;
  const wait = text.endsWith(" GMT") ? Date.parse(text) - Date.now() : 0;
  return wait > 0 ? wait : undefined;
}
