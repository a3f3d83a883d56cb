//! A plugin's idle instances.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::instance::Instance;

const SHARDS: usize = 8;

/// A thread takes back the instance that it last used, whose memory is still in its core's cache.
#[derive(Default)]
pub struct InstancePool([Shard; SHARDS]);

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<ShardState>);

#[derive(Default)]
struct ShardState {
    #[expect(clippy::vec_box, reason = "an instance leaves and returns on every call")]
    idle: Vec<Box<Instance>>,
    /// The count is kept here, where it needs no further lock.
    completed_calls: u64,
}

impl InstancePool {
    /// Tries this thread's shard first and then the others, so an instance is made only when all are in use.
    pub fn take(&self) -> Option<Box<Instance>> {
        let own = own_shard();
        (0..SHARDS).find_map(|step| self.shard(own + step).idle.pop())
    }

    pub fn put(&self, instance: Box<Instance>) {
        let mut shard = self.shard(own_shard());
        shard.idle.push(instance);
        shard.completed_calls += 1;
    }

    /// Returns how often an instance has been put back, which it is after each call that did not trap.
    pub fn completed_calls(&self) -> u64 {
        (0..SHARDS).map(|index| self.shard(index).completed_calls).sum()
    }

    pub fn keep_one(&self) {
        let mut idle: Vec<_> = (0..SHARDS).flat_map(|index| std::mem::take(&mut self.shard(index).idle)).collect();
        self.shard(0).idle.extend(idle.pop());
    }

    fn shard(&self, index: usize) -> MutexGuard<'_, ShardState> {
        self.0[index % SHARDS].0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn own_shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed));
    OWN.with(|own| *own)
}
