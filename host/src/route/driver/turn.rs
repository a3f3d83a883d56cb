//! Carrying out the machine's actions, and telling it how they end.

use anyhow::Result;

use super::Driver;
use crate::clock::now;
use crate::delivery::Action;
use crate::kafka::CommitNews;
use crate::record::Millis;
use crate::route::Sent;
use crate::route::calls::{Ended, Finished, Series};

/// How long the task works before it looks at its events, and lets other routes run.
const TURN: Millis = 2;
const ADMITTED_TOGETHER: usize = 8;
const SERIES_CALLS: usize = 256;
const SUCCESSES_PER_CLOCK_READING: u32 = 8;

impl Driver {
    /// Carries out actions for one turn, and says whether that was too short.
    pub(super) fn act(&mut self) -> Result<bool> {
        let began_at = self.now();
        let (mut time, mut quick_successes) = (began_at, 0_u32);
        while let Some(action) = self.next_action(time) {
            match action {
                Action::Call(job) => match self.calls.start(self.version.plugins.clone(), job) {
                    // Reading the clock would be a good part of its cost.
                    Some(success @ Finished { result: Ok(_), .. }) if quick_successes < SUCCESSES_PER_CLOCK_READING => {
                        quick_successes += 1;
                        self.call_finished_at(time, success);
                        continue;
                    }
                    Some(finished) => self.call_finished(finished),
                    None => {}
                },
                Action::Write(job, write) => self.writes.push(self.writer.send(job, write, &self.version.plugins)),
            }
            let series = self.calls.ended_series()?;
            (time, quick_successes) = (self.now(), 0);
            // The next one first, so that its core does not idle.
            self.start_series(time);
            series.into_iter().for_each(|series| self.series_ended(series));
            if !(began_at..began_at + TURN).contains(&time) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn start_series(&mut self, now: Millis) {
        if self.calls.wants_series() {
            self.admit_some(now, SERIES_CALLS);
            let jobs = self.machine.start_series(now, SERIES_CALLS);
            if !jobs.is_empty() {
                self.calls.start_series(&self.version.plugins, jobs);
            }
        }
    }

    /// Records are let in a few at a time, and only when nothing else can start. With a quick plugin, all
    /// that the machine holds then stays in the processor's cache.
    fn next_action(&mut self, now: Millis) -> Option<Action> {
        loop {
            let action = self.machine.next_action(now);
            if action.is_some() || self.unread.is_empty() {
                return action;
            }
            self.admit_some(now, ADMITTED_TOGETHER);
        }
    }

    pub(super) fn ended(&mut self, ended: Ended) {
        match ended {
            Ended::Call(finished) => self.call_finished(finished),
            Ended::Series(series) => self.series_ended(series),
        }
    }

    fn series_ended(&mut self, Series { began, finished, rest }: Series) {
        self.machine.end_series(began, rest);
        let now = self.now();
        finished.into_iter().for_each(|finished| self.call_finished_at(now, finished));
    }

    fn call_finished(&mut self, finished: Finished) {
        let now = self.now();
        self.call_finished_at(now, finished);
    }

    fn call_finished_at(&mut self, now: Millis, finished: Finished) {
        self.observers.iter_mut().for_each(|observer| observer.attempted(&finished));
        if let Some(shadow) = &finished.plugins.shadow {
            shadow.offer(&finished.job.record, finished.job.attempt, &finished.result);
        }
        if let Some(classified) = finished.result.as_ref().err().filter(|it| it.class().may_be_outage()) {
            self.last_error_type.clone_from(&classified.failure.error_type);
        }
        self.machine.call_finished(now, finished.job.ticket, finished.result);
    }

    pub(super) fn write_finished(&mut self, sent: Sent) {
        let topic = || self.writer.topic(sent.job.partition, &sent.job.record, &sent.write);
        self.observers.iter_mut().for_each(|observer| observer.sent(&sent, &topic));
        // A late answer must not bring back what observers keep for a partition.
        if !self.machine.is_assigned(sent.job.partition) {
            let news = CommitNews::Ended(vec![sent.job.partition]);
            self.observers.iter_mut().for_each(|observer| observer.committed(&news));
        }
        self.machine.write_finished(now(), sent.job.ticket, sent.written);
    }
}
