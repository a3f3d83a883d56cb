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
#[expect(clippy::vec_box, reason = "an instance leaves and returns on every call")]
struct Shelf(Mutex<Vec<Box<Instance>>>);

impl Pool {
    /// Its own shelf first, then the others: an instance is made only when all are in use.
    pub fn take(&self) -> Option<Box<Instance>> {
        let own = own_shelf();
        (0..SHELVES).find_map(|step| self.shelf(own + step).pop())
    }

    pub fn put(&self, instance: Box<Instance>) {
        self.shelf(own_shelf()).push(instance);
    }

    #[expect(clippy::vec_box, reason = "see `Shelf`")]
    fn shelf(&self, index: usize) -> MutexGuard<'_, Vec<Box<Instance>>> {
        self.0[index % SHELVES].0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn own_shelf() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed));
    OWN.with(|own| *own)
}
