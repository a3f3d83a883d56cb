//! The records of the benchmarks, and topics full of them.

use nixie_tests::{Client, Record};

const VALUE_BYTES: usize = 250;

/// Loan `n` is record `n / lanes` of lane `n % lanes`, where a lane is one partition of one topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Backlog {
    pub records: i64,
    pub topics: i64,
    pub partitions: i64,
    /// A multiple of the lanes, so that each key stays on one.
    pub keys: i64,
    /// Loans of no copies, which every contender rejects.
    pub percent_bad: u64,
}

impl Backlog {
    pub const fn of(records: i64) -> Self {
        Self { records, topics: 1, partitions: 6, keys: 120_000, percent_bad: 0 }
    }

    pub fn topic(&self, index: i64) -> String {
        let Self { records, topics, partitions, keys, percent_bad } = self;
        format!("loans-{records}-{topics}-{partitions}-{keys}-{percent_bad}-{index}")
    }

    pub fn produce(&self, kafka: &Client) {
        for index in 0..self.topics {
            kafka.create(&self.topic(index), self.partitions as i32, &[]);
            let numbers = (index..self.records).step_by(self.topics as usize);
            kafka.produce(&self.topic(index), numbers.map(|number| self.loan(number)));
        }
    }

    pub fn loan(&self, number: i64) -> Record {
        let member = number % 50_000;
        let copies = if self.is_bad(number) { 0 } else { 1 + number % 7 };
        let start =
            format!(r#"{{"id":{number},"member":"M-{member:05}","copies":{copies},"tags":["new","paper"],"note":""#);
        let note =
            String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(VALUE_BYTES - start.len() - 2));
        Record::keyed(format!("book-{}", number % self.keys), format!("{start}{note}\"}}"))
            .with_header("trace-id", format!("{number:032x}"))
            .with_header("content-type", "application/json")
            .on(self.place(number).1 as i32)
    }

    /// The topic, the partition and the offset.
    pub fn place(&self, number: i64) -> (i64, i64, i64) {
        (number % self.topics, number / self.topics % self.partitions, number / self.topics / self.partitions)
    }

    pub fn is_bad(&self, number: i64) -> bool {
        is_among(number, self.percent_bad)
    }
}

/// Of a random share of the numbers, which is the same in every run.
pub fn is_among(number: i64, percent: u64) -> bool {
    fastrand::Rng::with_seed(number as u64).u64(..100) < percent
}

pub fn number_of(value: &[u8]) -> i64 {
    let digits = value.strip_prefix(br#"{"id":"#).and_then(|rest| rest.split(|byte| *byte == b',').next());
    str::from_utf8(digits.expect("a loan")).unwrap().parse().unwrap()
}
