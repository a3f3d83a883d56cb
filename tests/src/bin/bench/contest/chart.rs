//! The rates as bars, in SVG. Each workload has its own linear scale, from zero.

use super::contender::Contender;
use super::results::{Measure, Results};
use super::workloads::Workload;
use crate::spread::{Spread, figure};

const DRAWN: [Workload; 4] = [Workload::NoFailures, Workload::OnePercent, Workload::TenPercent, Workload::SlowService];
const WIDTH: f64 = 760.0;
const NAMES_END: f64 = 180.0;
const BARS_WIDTH: f64 = 490.0;
const ROW: f64 = 22.0;

pub fn draw(results: &Results) -> String {
    let mut shapes =
        vec![text(12.0, ROW, "", "Records a second: the median, and a line from the lowest run to the highest")];
    let mut y = ROW;
    for workload in DRAWN {
        let rate = |contender| Some((contender, Spread::of(results.get(workload, contender, Measure::Rate)?)));
        let bars = Vec::from_iter(workload.contenders().into_iter().filter_map(rate));
        let Some(most) = bars.iter().map(|(_, spread)| spread.highest).reduce(f64::max) else { continue };
        y += 1.6 * ROW;
        shapes.push(text(12.0, y, r#" font-weight="bold""#, workload.title()));
        for (contender, spread) in bars {
            y += ROW;
            let [median, from, to] = [spread.median, spread.lowest, spread.highest].map(|it| it / most * BARS_WIDTH);
            let top = y - 13.0;
            let colour = if contender == Contender::Nixie { "#f08c2e" } else { "#b4bcc6" };
            shapes.extend([
                text(NAMES_END - 8.0, y, r#" text-anchor="end""#, contender.name()),
                format!(r#"<rect x="{NAMES_END}" y="{top:.0}" width="{median:.1}" height="16" fill="{colour}"/>"#),
                format!(r##"<path d="M{:.1} {:.0}h{:.1}" stroke="#222"/>"##, NAMES_END + from, top + 8.0, to - from),
                text(NAMES_END + to + 6.0, y, "", &figure(spread.median)),
            ]);
        }
    }
    let size = format!(r#"width="{WIDTH}" height="{:.0}""#, y + ROW);
    let head = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">"#);
    format!("{head}\n<rect {size} fill=\"white\"/>\n{}\n</svg>\n", shapes.join("\n"))
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}"{attributes}>{words}</text>"#)
}
