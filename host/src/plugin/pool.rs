//! A plugin's idle instances.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::instance::Instance;

const SHELVES: usize = 8;

/// A thread takes back the instance that it last used, whose memory is still in its core's cache.
#[derive(Default)]
pub struct Pool([Shelf; SHELVES]);

#[derive(Default)]
#[repr(align(128))]
struct Shelf(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    #[expect(clippy::vec_box, reason = "an instance leaves and returns on every call")]
    idle: Vec<Box<Instance>>,
    /// Counted here, where it costs no further lock.
    returns: u64,
}

impl Pool {
    /// Its own shelf first, then the others: an instance is made only when all are in use.
    pub fn take(&self) -> Option<Box<Instance>> {
        let own = own_shelf();
        (0..SHELVES).find_map(|step| self.shelf(own + step).idle.pop())
    }

    pub fn put(&self, instance: Box<Instance>) {
        let mut shelf = self.shelf(own_shelf());
        shelf.idle.push(instance);
        shelf.returns += 1;
    }

    /// How often an instance has come back whole.
    pub fn returns(&self) -> u64 {
        (0..SHELVES).map(|index| self.shelf(index).returns).sum()
    }

    pub fn keep_one(&self) {
        let mut idle: Vec<_> = (0..SHELVES).flat_map(|index| std::mem::take(&mut self.shelf(index).idle)).collect();
        self.shelf(0).idle.extend(idle.pop());
    }

    fn shelf(&self, index: usize) -> MutexGuard<'_, Stock> {
        self.0[index % SHELVES].0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn own_shelf() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed));
    OWN.with(|own| *own)
}
