//! A bar on stderr for work that takes long, if stderr is a terminal.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const SHOWN_AFTER: Duration = Duration::from_secs(1);
/// The clock is read once in so many steps.
const STRIDE: u64 = 256;

static IS_WANTED: AtomicBool = AtomicBool::new(false);

/// For a command that somebody waits for. A daemon's bars would be drawn among its logs.
pub fn show_progress() {
    IS_WANTED.store(true, Ordering::Relaxed);
}

pub struct Progress {
    bar: ProgressBar,
    began: Instant,
    is_shown: bool,
    done: u64,
}

impl Progress {
    pub fn new(what: &'static str, all: i64) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} {msg}, {eta} left");
        let bar = ProgressBar::hidden().with_message(what).with_finish(ProgressFinish::AndClear);
        bar.set_style(style.expect("the template is valid"));
        bar.set_length(all.max(0).unsigned_abs());
        Self { bar, began: Instant::now(), is_shown: false, done: 0 }
    }

    pub fn step(&mut self) {
        self.done += 1;
        if self.done.is_multiple_of(STRIDE) {
            self.advance(0);
        }
    }

    pub fn advance(&mut self, steps: usize) {
        self.done += steps as u64;
        if !self.is_shown && IS_WANTED.load(Ordering::Relaxed) && self.began.elapsed() > SHOWN_AFTER {
            self.is_shown = true;
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(self.done);
    }
}
