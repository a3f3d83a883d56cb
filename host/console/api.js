// The pages know nixie only through /api/v1.

import { fill, h, loading, problem, url } from "./dom.js";

const QUICK_MS = 8000;

async function ask(path, request) {
  const response = await fetch(`/api/v1${path}`, request).catch(() => {
    throw new Error("nixie does not answer; check that it runs");
  });
  // The page's own address then gives the form to sign in.
  if (response.status === 401) location.reload();
  const body = await response.json().catch(() => ({ error: `the answer has status ${response.status}, and no JSON` }));
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

export const get = (path, parameters) => ask(url(path, parameters));

// For what nixie answers within seconds. A process that hangs must not leave the page looking current.
export const getSoon = (path, parameters) => ask(url(path, parameters), { signal: AbortSignal.timeout(QUICK_MS) });

export function post(path, body = {}) {
  return ask(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
}

export function requireAudited({ audit_problem }) {
  if (audit_problem) throw new Error(`it is done, but is not in the audit: ${audit_problem}`);
}

export const segment = (text) => encodeURIComponent(text).replaceAll("%3A", ":");

// A place in the page that is drawn when its answer has come.
export function awaited(answer, draw) {
  const place = h("div.stack", {}, loading());
  answer
    .then(draw)
    .catch(problem)
    .then((content) => fill(place, content));
  return place;
}
