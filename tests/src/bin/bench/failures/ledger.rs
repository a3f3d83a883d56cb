//! The service's ledger: which records each key should get, and which it has applied, in what order and when.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use nixie_tests::{Reply, Request, wait_for};

pub type Key = usize;

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Book>>);

#[derive(Default)]
struct Book {
    /// These two are by the record's number.
    keys: Vec<Key>,
    is_applied: Vec<bool>,
    /// Each record's number, with the time when it was first applied.
    applied: Vec<(usize, Instant)>,
    newest: BTreeMap<Key, usize>,
    /// The keys that got a record after a newer one.
    disordered: BTreeSet<Key>,
    repeats: usize,
    calls: usize,
    first_call_at: Option<Instant>,
}

impl Ledger {
    /// Returns the number of the key's next record.
    pub fn expect(&self, key: Key) -> usize {
        let mut book = self.book();
        book.keys.push(key);
        book.is_applied.push(false);
        book.keys.len() - 1
    }

    /// Returns a service's answers. A record is applied if `decide` gives a 200.
    pub fn answers<F: FnMut(Key) -> Reply + Send>(&self, mut decide: F) -> impl FnMut(&Request) -> Reply + use<F> {
        let ledger = self.clone();
        move |request| {
            // `builtin:http` posts the record's value, and the plugin `probe` gets a path.
            let number = request.path[1..].parse().unwrap_or_else(|_| number_of(&request.body));
            let mut book = ledger.book();
            book.calls += 1;
            book.first_call_at.get_or_insert(request.at);
            let reply = decide(book.keys[number]);
            if reply.status == 200 {
                book.apply(number);
            }
            reply
        }
    }

    pub fn apply(&self, number: usize) {
        self.book().apply(number);
    }

    pub fn wait_for_first_call(&self) -> Instant {
        wait_for("the first call", || self.book().first_call_at)
    }

    pub fn calls(&self) -> usize {
        self.book().calls
    }

    /// This leaves out repeats.
    pub fn applied(&self) -> usize {
        self.book().applied.len()
    }

    pub fn repeats(&self) -> usize {
        self.book().repeats
    }

    /// When the records of those keys were first applied, in ascending order.
    pub fn times(&self, is_wanted: impl Fn(Key) -> bool) -> Vec<Instant> {
        let book = self.book();
        book.applied.iter().filter(|(number, _)| is_wanted(book.keys[*number])).map(|(_, at)| *at).collect()
    }

    /// Counts the keys that got a record out of order, or lack one that is not excused.
    pub fn wrong_balances(&self, is_excused: impl Fn(usize) -> bool) -> usize {
        self.book().count_wrong(|number, _| !is_excused(number))
    }

    /// For a run that is cut short: a record is only missed if a newer one of its key was applied.
    pub fn wrong_balances_so_far(&self) -> usize {
        let book = self.book();
        book.count_wrong(|number, key| book.newest.get(&key).is_some_and(|newest| *newest > number))
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.0.lock().unwrap()
    }
}

impl Book {
    fn apply(&mut self, number: usize) {
        let key = self.keys[number];
        let newest = self.newest.entry(key).or_insert(number);
        if number < *newest {
            self.disordered.insert(key);
        }
        *newest = number.max(*newest);
        if std::mem::replace(&mut self.is_applied[number], true) {
            self.repeats += 1;
        } else {
            self.applied.push((number, Instant::now()));
        }
    }

    fn count_wrong(&self, is_due: impl Fn(usize, Key) -> bool) -> usize {
        let missed = self.keys.iter().enumerate().filter(|(it, key)| !self.is_applied[*it] && is_due(*it, **key));
        BTreeSet::from_iter(missed.map(|(_, key)| key).chain(&self.disordered)).len()
    }
}

/// A value begins with its record's number.
pub fn number_of(value: &str) -> usize {
    value.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_balance_is_wrong_if_a_record_is_late_or_missing() {
    let ledger = Ledger::default();
    let [in_order, swapped, skipped, unfinished] = [0, 1, 2, 3].map(|key| [ledger.expect(key), ledger.expect(key)]);
    for number in [in_order[0], in_order[0], in_order[1], swapped[1], swapped[0], skipped[1], unfinished[0]] {
        ledger.apply(number);
    }
    assert_eq!((ledger.applied(), ledger.repeats(), ledger.wrong_balances_so_far()), (6, 1, 2));
    assert_eq!((ledger.wrong_balances(|_| false), ledger.wrong_balances(|number| number == skipped[0])), (3, 2));
}
