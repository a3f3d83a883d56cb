//! Lets one thread wait for several queues at once.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::thread::Thread;

use rdkafka::bindings;

use super::Queue;

impl Queue<'_> {
    /// Unparks this thread whenever the queue ceases to be empty.
    pub fn waking_this_thread(mut self) -> Self {
        unsafe extern "C" fn unpark(_: *mut bindings::rd_kafka_t, thread: *mut c_void) {
            // SAFETY: the queue keeps the thread's handle until it has called `stop_waking`.
            unsafe { &*thread.cast::<Thread>() }.unpark();
        }
        let thread = Arc::as_ptr(self.sleeper.get_or_insert_with(|| Arc::new(std::thread::current())));
        // SAFETY: the queue is live.
        unsafe { bindings::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), Some(unpark), thread.cast_mut().cast()) }
        self
    }

    pub(super) fn stop_waking(&self) {
        if self.sleeper.is_some() {
            // SAFETY: the queue is live. The callback runs under a lock that this takes, so none runs afterwards.
            unsafe { bindings::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, ptr::null_mut()) }
        }
    }
}
