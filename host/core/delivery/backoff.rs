//! Exponential backoff with jitter.

use crate::record::Millis;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Backoff {
    pub initial: Millis,
    pub max: Millis,
    /// The share by which a wait may be shorter or longer.
    pub jitter: f64,
}

impl Backoff {
    /// The wait after that many failures: it doubles, and never passes `max`.
    pub fn after(&self, failures: u32, random: &mut fastrand::Rng) -> Millis {
        let doubled = self.initial.saturating_mul(1 << failures.saturating_sub(1).min(40)).min(self.max);
        let spread = 1.0 + self.jitter * (2.0 * random.f64() - 1.0);
        ((doubled as f64 * spread).round() as Millis).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_the_maximum() {
        let backoff = Backoff { initial: 200, max: 1000, jitter: 0.0 };
        let waits = [1, 2, 3, 4, u32::MAX].map(|failures| backoff.after(failures, &mut fastrand::Rng::with_seed(1)));
        assert_eq!(waits, [200, 400, 800, 1000, 1000]);
    }

    #[test]
    fn jitter_spreads_both_ways() {
        let (backoff, mut random) = (Backoff { initial: 100, max: 1000, jitter: 0.2 }, fastrand::Rng::with_seed(1));
        let waits: Vec<_> = (0..2000).map(|_| backoff.after(1, &mut random)).collect();
        assert_eq!((waits.iter().min(), waits.iter().max()), (Some(&80), Some(&120)));
    }
}
