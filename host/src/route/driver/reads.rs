//! Passes to the machine what was read from the retry topics and the checkpoint topic.

use anyhow::anyhow;

use super::Driver;
use crate::checkpoint::LogRecord;
use crate::kafka::InboxEvent;
use crate::route::problems;
use crate::route::readers::ReadEvent;

impl Driver {
    pub(super) fn take_read(&mut self, event: ReadEvent) {
        self.read_clock();
        match event {
            ReadEvent::Recovered(recovery) => {
                let (request, outcome) = *recovery;
                let partition = request.partition;
                if let Some(loss) = self.machine.recovered(request, outcome) {
                    problems::log(&self.route, &problems::of_passed_checkpoint(&self.route, partition, &loss));
                }
            }
            // The status reports it if it lasts.
            ReadEvent::RecoveryFailed(cause) => {
                tracing::debug!(route = self.route.name, cause, "takeover is tried again")
            }
            ReadEvent::Copies(read) => {
                for missing in self.machine.copies_read(read) {
                    problems::log(&self.route, &problems::of_passed_copy(&self.route, missing));
                }
            }
            ReadEvent::Inbox(batch) => self.take_inbox_batch(batch),
        }
    }

    fn take_inbox_batch(&mut self, batch: Vec<InboxEvent>) {
        let names = self.route.names();
        for event in batch {
            match event {
                InboxEvent::Record(here, content) => {
                    self.machine.inbox_record(here.offset, LogRecord::read(&names, here, content, self.clock.wall));
                }
                InboxEvent::End { next } => self.machine.inbox_end(next),
                InboxEvent::Failed(cause) => {
                    self.failure.get_or_insert(anyhow!(cause));
                    self.readers.stop_following_inbox();
                    return self.machine.stop();
                }
            }
        }
    }
}
