//! A bar on stderr for work that takes long, if stderr is a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::dlt::ProgressReporter;

const SHOWN_AFTER: Duration = Duration::from_secs(1);

/// These are for a command that somebody waits for. A daemon's bars would be drawn among its logs.
pub struct ProgressBars;

impl ProgressReporter for ProgressBars {
    fn start(&self, unit: &'static str, total: u64) -> Box<dyn FnMut(u64)> {
        let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} {msg}, {eta} left");
        let bar = ProgressBar::hidden().with_message(unit).with_finish(ProgressFinish::AndClear);
        bar.set_style(style.expect("the template is valid"));
        bar.set_length(total);
        let began = Instant::now();
        let mut is_shown = false;
        Box::new(move |done| {
            if !is_shown && began.elapsed() > SHOWN_AFTER {
                is_shown = true;
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            bar.set_position(done);
        })
    }
}
