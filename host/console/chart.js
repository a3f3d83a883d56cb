// Letters over time. Each bar leads to its own letters.

import { h, muted } from "./dom.js";
import { clock, count, counted, span } from "./words.js";

// Fewer would be as wide as the page.
const MIN_BARS = 24;

export function chart(bars, hrefOf) {
  const [most, width] = [Math.max(...bars.map((bar) => bar.letters)), bars[0].until - bars[0].from];
  const lacking = Math.max(0, MIN_BARS - bars.length);
  const bar = ({ from, until, letters }) => {
    if (!letters) return h("span");
    const title = `${counted(letters, "dead letter")} from ${clock(from)}`;
    const href = hrefOf(new Date(from).toJSON(), new Date(until).toJSON());
    return h("a", { href, title, "aria-label": title }, h("i", { style: { height: `${(100 * letters) / most}%` } }));
  };
  const padding = Array.from({ length: lacking }, () => h("span"));
  const axis = [clock(bars[0].from - lacking * width), `bars of ${span(width)}`, clock(bars.at(-1).until)];
  return h(
    "div.chart",
    {},
    h("div.scale", {}, muted(count(most)), muted(0)),
    h("div.bars", {}, padding, bars.map(bar)),
    h(
      "div.axis",
      {},
      axis.map((text) => muted(text)),
    ),
  );
}
