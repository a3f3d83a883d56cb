//! A request body that keeps accepting the plugin's writes after the request has failed.
//!
//! JavaScript's `fetch` traps if a write fails. An outage would then be a defect of the record.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use tokio::runtime::Handle;
use wasmtime_wasi_http::{Error, WasiBody};

pub struct DrainingBody {
    body: WasiBody,
    has_ended: bool,
    runtime: Handle,
}

impl DrainingBody {
    pub fn new(body: WasiBody) -> Self {
        Self { body, has_ended: false, runtime: Handle::current() }
    }
}

impl Body for DrainingBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.has_ended = !matches!(frame, Some(Ok(_)));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for DrainingBody {
    /// A task discards the rest. It ends when the plugin finishes or drops the body, or when its instance is dropped.
    fn drop(&mut self) {
        if !self.has_ended && !self.is_end_stream() {
            let mut body = std::mem::take(&mut self.body);
            self.runtime.spawn(async move { while let Some(Ok(_)) = body.frame().await {} });
        }
    }
}
