//! Lowers the rate of calls while the service answers 429, unless those answers do not depend on the rate.

use crate::record::{Millis, MonotonicTime};

const MIN_WINDOW: Millis = 1_000;
const MIN_SAMPLES: u32 = 50;
/// A window with few samples ends after this long, and then says something only with a fifth of them.
const MAX_WINDOW: Millis = 5_000;
const MIN_RATE: f64 = 10.0;
/// The limit stays this far above what the service takes, which is how it learns that the service takes more.
const HEADROOM: f64 = 1.25;
const BACKGROUND_DECAY: f64 = 0.995;

pub struct AdaptiveRate {
    /// The route's `rate_limit`.
    ceiling: Option<f64>,
    limit: Option<f64>,
    /// The share of 429s that stays whatever the rate, such as one tenant's.
    background: f64,
    window: Window,
    before_cuts: Option<BeforeCuts>,
}

struct Window {
    began_at: MonotonicTime,
    calls: u32,
    successes: u32,
    /// The first attempts of keys that are not suspect.
    samples: u32,
    throttled: u32,
}

/// How things stood when the rate began to be cut.
#[derive(Clone, Copy)]
struct BeforeCuts {
    limit: Option<f64>,
    sent: f64,
    successes: f64,
    share: f64,
    /// The successes have already fallen with the rate once.
    is_repeated: bool,
}

impl Window {
    fn new(began_at: MonotonicTime) -> Self {
        Self { began_at, calls: 0, successes: 0, samples: 0, throttled: 0 }
    }
}

impl AdaptiveRate {
    pub fn new(ceiling: Option<f64>, now: MonotonicTime) -> Self {
        Self { ceiling, limit: None, background: 0.0, window: Window::new(now), before_cuts: None }
    }

    pub fn set_ceiling(&mut self, ceiling: Option<f64>) {
        self.ceiling = ceiling;
    }

    /// The calls a second that are allowed now.
    pub fn current(&self) -> Option<f64> {
        self.ceiling.into_iter().chain(self.limit).reduce(f64::min)
    }

    pub fn is_reduced(&self) -> bool {
        self.limit.is_some()
    }

    #[inline]
    pub fn count(&mut self, is_sample: bool, is_success: bool, is_throttled: bool) {
        let window = &mut self.window;
        window.calls = window.calls.saturating_add(1);
        window.successes = window.successes.saturating_add(is_success.into());
        window.samples = window.samples.saturating_add(is_sample.into());
        window.throttled = window.throttled.saturating_add((is_sample && is_throttled).into());
    }

    /// An outage says nothing of what the service takes when it is up.
    pub fn forget_window(&mut self, now: MonotonicTime) {
        self.window = Window::new(now);
    }

    pub fn adapt(&mut self, now: MonotonicTime) {
        let length = now - self.window.began_at;
        let lacks_samples = self.window.samples < MIN_SAMPLES && self.window.throttled > 0 && length < MAX_WINDOW;
        if length < MIN_WINDOW || lacks_samples {
            return;
        }
        let window = std::mem::replace(&mut self.window, Window::new(now));
        let [sent, successes] = [window.calls, window.successes].map(|count| f64::from(count) * 1000.0 / length as f64);
        let has_samples = window.samples >= MIN_SAMPLES / 5;
        let share = if has_samples { f64::from(window.throttled) / f64::from(window.samples) } else { 0.0 };
        self.background *= if has_samples && share == 0.0 { 0.0 } else { BACKGROUND_DECAY };

        if let Some(before) = self.before_cuts.take_if(|before| sent <= 0.75 * before.sent) {
            // Under overload the successes would have held up. They also fall once when a burst allowance is used up.
            let successes_fell = successes < before.successes * (sent / before.sent).sqrt();
            if !successes_fell || share < 0.7 * before.share {
                self.background = 0.0;
            } else if before.is_repeated {
                self.background = share;
                self.limit = before.limit;
                return;
            } else {
                self.before_cuts = Some(BeforeCuts { sent, successes, is_repeated: true, ..before });
            }
        }
        let accepted = sent * (1.0 - share) / (1.0 - self.background).max(f64::EPSILON);
        let target = HEADROOM * accepted.max(successes);
        if target < sent {
            // A share that has jumped is a new event, and the earlier cuts say nothing of it.
            self.before_cuts.take_if(|before| share > before.share + 0.1);
            self.before_cuts.get_or_insert(BeforeCuts {
                limit: self.limit,
                sent,
                successes,
                share,
                is_repeated: false,
            });
            self.limit = Some(target.max(MIN_RATE));
            return;
        }
        self.before_cuts = None;
        // A limit that is far above what is sent holds nothing back, and would only slow a later backlog.
        let raised = |limit: f64| if share > 0.0 { target.clamp(limit, HEADROOM * limit) } else { HEADROOM * limit };
        self.limit = self.limit.filter(|limit| sent > limit / 2.0).map(raised);
    }
}
