//! Log lines about a route's own state: each problem when it begins, while it lasts and when it ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Observer, Status};
use crate::config::Route;
use crate::control::Problem;
use crate::record::{Millis, MonotonicTime};
use crate::route::problems;

const REMIND_INTERVAL: Millis = 60_000;

pub struct ProblemLog {
    route: Arc<Route>,
    /// Each problem comes with the time when it was last logged.
    problems: BTreeMap<Problem, MonotonicTime>,
}

impl ProblemLog {
    pub fn new(route: &Arc<Route>) -> Self {
        Self { route: route.clone(), problems: BTreeMap::new() }
    }
}

impl Observer for ProblemLog {
    fn status(&mut self, status: &Status) {
        let now = status.clock.monotonic;
        let mut earlier = std::mem::take(&mut self.problems);
        for problem in status.problems {
            let logged_at = earlier.remove(problem).filter(|at| now - *at < REMIND_INTERVAL);
            if logged_at.is_none() {
                problems::log(&self.route, problem);
            }
            self.problems.insert(problem.clone(), logged_at.unwrap_or(now));
        }
        for Problem { problem, record, .. } in earlier.keys() {
            if !self.problems.keys().any(|current| current.problem == *problem && current.record == *record) {
                tracing::info!(route = self.route.name, record, was = problem, "trouble is over");
            }
        }
    }
}
