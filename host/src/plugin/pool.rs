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
    /// This many at the bottom of `idle` have not been taken since the pool was last trimmed.
    unused: usize,
    /// The count is kept here, where it needs no further lock.
    completed_calls: u64,
}

impl InstancePool {
    /// Tries this thread's shard first and then the others, so an instance is made only when all are in use.
    pub fn take(&self) -> Option<Box<Instance>> {
        let own = own_shard();
        (0..SHARDS).find_map(|step| {
            let mut shard = self.shard(own + step);
            let instance = shard.idle.pop();
            shard.unused = shard.unused.min(shard.idle.len());
            instance
        })
    }

    pub fn idle_count(&self) -> usize {
        (0..SHARDS).map(|index| self.shard(index).idle.len()).sum()
    }

    pub fn put(&self, instance: Box<Instance>, completed_calls: usize) {
        let mut shard = self.shard(own_shard());
        shard.idle.push(instance);
        shard.completed_calls += completed_calls as u64;
    }

    /// Counts the calls that did not trap. Each record of a batch is one.
    pub fn completed_calls(&self) -> u64 {
        (0..SHARDS).map(|index| self.shard(index).completed_calls).sum()
    }

    /// Takes the instances that nobody has used since the last call of this. One stays, ready for the next record.
    #[expect(clippy::vec_box, reason = "they are only to be dropped")]
    pub fn take_unused(&self) -> Vec<Box<Instance>> {
        let mut unused = Vec::new();
        let mut kept = 0;
        for index in 0..SHARDS {
            let ShardState { idle, unused: count, .. } = &mut *self.shard(index);
            unused.extend(idle.drain(..*count));
            *count = idle.len();
            kept += idle.len();
        }
        if kept == 0 {
            self.shard(0).idle.extend(unused.pop());
        }
        unused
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
