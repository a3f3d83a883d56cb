// The pages know nixie only through /api/v1.

import { fill, h, loading, notice, problem, sentence, url } from "./dom.js";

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

export function post(path, body = {}) {
  return ask(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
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

// Like `awaited`, and asked again and again while the page is in view. `draw` is given a way to ask at once.
export function live(question, draw, { everyMs = 3000, isFinal = () => false } = {}) {
  const [trouble, place] = [h("div"), h("div.stack", {}, loading())];
  let [shown, timer] = [null, null];
  // Drawing anew would drop a selection that is being copied, and a click that has begun.
  const isInUse = () =>
    place.matches(":active") || (!getSelection().isCollapsed && place.contains(getSelection().anchorNode));
  const show = (answer) => {
    fill(trouble);
    if (JSON.stringify(answer) === shown) return;
    if (isInUse() && !isFinal(answer)) {
      if (!place.matches(":active")) fill(trouble, h("div.held", {}, "Updates wait while text is selected."));
      return;
    }
    const stops = () => [...place.querySelectorAll("a, button")];
    const focused = stops().indexOf(document.activeElement);
    shown = JSON.stringify(answer);
    fill(place, draw(answer, refresh));
    stops()[focused]?.focus({ preventScroll: true });
  };
  const refresh = async () => {
    // Rates need a second look, so that one comes soon.
    const wait = shown ? everyMs : Math.min(everyMs, 1200);
    try {
      if (!shown || !document.hidden) {
        const answer = await question();
        show(answer);
        if (isFinal(answer)) return;
      }
    } catch (error) {
      fill(trouble, notice("bad", shown && "What is below may be out of date", sentence(error.message)));
      if (!shown) fill(place);
    }
    clearTimeout(timer);
    timer = setTimeout(refresh, wait);
  };
  refresh();
  return [trouble, place];
}
