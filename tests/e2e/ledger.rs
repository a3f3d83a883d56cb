//! What a service has accepted for each key, by which the tests of order are judged.

use std::collections::BTreeMap;

use nixie_tests::{Record, Rig, Service};

/// Each key of each source partition has its values in order. The values are numbers.
#[derive(Debug, Default, PartialEq)]
pub struct Ledger(BTreeMap<(i32, String), Vec<usize>>);

impl Ledger {
    pub fn of(service: &Service) -> Self {
        Self::since(service, 0)
    }

    /// This leaves out the service's first `calls` calls.
    pub fn since(service: &Service, calls: usize) -> Self {
        let accepted = service.requests().into_iter().skip(calls).filter(|request| request.status == 200);
        Self::of_records(accepted.map(|request| {
            let partition = request.header("kafka-partition").parse().unwrap();
            Record::keyed(request.header("kafka-key"), &*request.body).on(partition)
        }))
    }

    /// Returns what a service has once each record of the source has run once, in order.
    pub fn of_source(rig: &Rig) -> Self {
        Self::of_records(rig.kafka.read(&rig.name))
    }

    pub fn of_records(records: impl IntoIterator<Item = Record>) -> Self {
        let mut ledger = Self::default();
        for record in records {
            let number = record.text().parse().unwrap();
            let key = (record.partition.unwrap(), String::from_utf8(record.key.unwrap()).unwrap());
            ledger.0.entry(key).or_default().push(number);
        }
        ledger
    }

    pub fn only(mut self, is_kept: impl Fn(usize) -> bool) -> Self {
        self.0.values_mut().for_each(|numbers| numbers.retain(|number| is_kept(*number)));
        self.0.retain(|_, numbers| !numbers.is_empty());
        self
    }

    /// After a crash a key may start again from an earlier record. This drops the runs that were then repeated.
    pub fn without_repeats(mut self) -> Self {
        for numbers in self.0.values_mut() {
            for number in std::mem::take(numbers) {
                numbers.truncate(numbers.iter().position(|earlier| *earlier == number).unwrap_or(numbers.len()));
                numbers.push(number);
            }
        }
        self
    }
}
