//! One memory budget for each instance: its memories, its tables and its pending outputs.

use wasmtime::{ResourceLimiter, Result};

/// A component has a few core instances for each module and adapter.
const MAX_CORE_INSTANCES: usize = 256;
/// Each memory reserves 4 GiB of address space.
const MAX_MEMORIES: usize = 8;
const MAX_TABLES: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("the plugin needs more than its `memory` of {}", bytesize::ByteSize(*.0 as u64))]
pub struct OutOfMemory(usize);

pub struct MemoryBudget {
    limit: usize,
    guest: usize,
    outputs: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit, guest: 0, outputs: 0 }
    }

    pub fn charge_output(&mut self, bytes: usize) -> Result<()> {
        self.outputs = self.outputs.saturating_add(bytes);
        self.check().map(drop)
    }

    pub fn clear_outputs(&mut self) {
        self.outputs = 0;
    }

    fn grow(&mut self, bytes: usize) -> Result<bool> {
        self.guest = self.guest.saturating_add(bytes);
        self.check()
    }

    /// Exceeding the budget traps. A refused allocation would show only as the guest's abort, with no cause.
    fn check(&self) -> Result<bool> {
        if self.guest.saturating_add(self.outputs) > self.limit {
            Err(OutOfMemory(self.limit).into())
        } else {
            Ok(true)
        }
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        MAX_CORE_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
