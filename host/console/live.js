// A place in the page that is asked for again and again while the page is in view.

import { fill, h, loading, notice, sentence } from "./dom.js";
import { age } from "./words.js";

// `draw` is given a way to ask at once. `waitMs` gives the time until the next question, or null after the last.
export function live(question, draw, waitMs = () => 3000) {
  const [trouble, place] = [h("div"), h("div.stack", {}, loading())];
  let [shown, shownAt, timer, asked] = [null, null, null, 0];
  const markStale = (...why) => {
    place.classList.toggle("stale", why.length > 0);
    fill(trouble, why);
  };
  const show = (answer) => {
    // Drawing anew would drop a selection that is being copied, and a click that has begun.
    const isSelected = !getSelection().isCollapsed && place.contains(getSelection().anchorNode);
    const isNew = JSON.stringify(answer) !== shown;
    if (isNew && waitMs(answer) !== null && (isSelected || place.matches(":active"))) {
      if (isSelected) markStale(h("div.held", {}, "Updates wait while text is selected."));
      return;
    }
    [shown, shownAt] = [JSON.stringify(answer), Date.now()];
    markStale();
    if (isNew) keepingView(place, () => fill(place, draw(answer, refresh)));
  };
  const refresh = async () => {
    const [turn, isFirst] = [++asked, !shown];
    let wait = 3000;
    clearTimeout(timer);
    try {
      if (shown && document.hidden) return;
      const answer = await question();
      if (turn !== asked) return;
      show(answer);
      wait = waitMs(answer);
    } catch (error) {
      if (turn !== asked) return;
      markStale(notice("bad", shown && ["What is below is from ", age(shownAt)], sentence(error.message)));
      if (!shown) fill(place);
    }
    // Rates need a second look, so that one comes soon.
    if (wait !== null) timer = setTimeout(refresh, isFirst ? Math.min(wait, 1200) : wait);
  };
  document.addEventListener("visibilitychange", () => {
    if (document.hidden || !shown) return;
    markStale(h("div.held", {}, "Updating…"));
    refresh();
  });
  refresh();
  return [trouble, place];
}

// Rows change their order, so an element is known by its row's key, and not by its position.
function keepingView(place, redraw) {
  const named = (selector) => {
    const counts = new Map();
    const name = (element) => {
      const text = element.matches("a, button") ? (element.getAttribute("href") ?? element.textContent) : "";
      const kind = `${element.closest("[data-key]")?.dataset.key} ${element.tagName} ${text}`;
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return [`${kind} ${counts.get(kind)}`, element];
    };
    return [...place.querySelectorAll(selector)].map(name);
  };
  const focused = named("a, button, summary").find(([, element]) => element === document.activeElement)?.[0];
  const opened = new Map(named("details").map(([name, element]) => [name, element.open]));
  const scrolled = new Map(named(".scrolls").map(([name, element]) => [name, element.scrollLeft]));
  const top = scrollY;
  redraw();
  for (const [name, element] of named("details")) element.open = opened.get(name) ?? element.open;
  for (const [name, element] of named(".scrolls")) element.scrollLeft = scrolled.get(name) ?? 0;
  new Map(named("a, button, summary")).get(focused)?.focus({ preventScroll: true });
  scrollTo(scrollX, top);
}
