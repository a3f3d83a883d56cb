//! A response's body as a plugin reads it: within the call's time, and with no gzip that it has not asked for.

use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use hyper::Response;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use tokio::time::{Instant, Sleep, sleep_until};
use wasmtime_wasi_http::Error;

use super::CallRequests;

/// deflate packs at most a thousand to one, so this bounds what one step unpacks.
const GZIP_STEP_BYTES: usize = 256;

pub struct ResponseBody {
    body: Incoming,
    deadline: Pin<Box<Sleep>>,
    gzip: Option<Box<MultiGzDecoder<Vec<u8>>>>,
    /// These bytes have come, and are yet to be unpacked.
    packed: Bytes,
    requests: CallRequests,
}

impl ResponseBody {
    pub fn wrap(
        mut response: Response<Incoming>,
        deadline: Instant,
        may_decode: bool,
        requests: CallRequests,
    ) -> Response<Self> {
        let encoding = response.headers().get(CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
        let is_gzip =
            may_decode && !response.body().is_end_stream() && matches!(encoding.as_deref(), Some(b"gzip" | b"x-gzip"));
        if is_gzip {
            response.headers_mut().remove(CONTENT_ENCODING);
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        let gzip = is_gzip.then(|| Box::new(MultiGzDecoder::new(Vec::new())));
        response.map(|body| Self {
            body,
            deadline: Box::pin(sleep_until(deadline)),
            gzip,
            packed: Bytes::new(),
            requests,
        })
    }

    fn poll_next(&mut self, context: &mut Context) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        loop {
            if let Some(gzip) = self.gzip.as_mut().filter(|_| !self.packed.is_empty()) {
                let step = self.packed.len().min(GZIP_STEP_BYTES);
                gzip.write_all(&self.packed[..step]).and_then(|()| gzip.flush()).map_err(not_gzip)?;
                self.packed.advance(step);
                match std::mem::take(gzip.get_mut()) {
                    unpacked if unpacked.is_empty() => continue,
                    unpacked => return Poll::Ready(Ok(Some(Frame::data(unpacked.into())))),
                }
            }
            let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
                ready!(self.deadline.as_mut().poll(context));
                return Poll::Ready(Err(Error::HttpResponseTimeout));
            };
            match (frame.transpose().map_err(|_| Error::HttpResponseIncomplete)?, &mut self.gzip) {
                (Some(frame), Some(_)) => self.packed = frame.into_data().unwrap_or_default(),
                (None, Some(gzip)) => return Poll::Ready(gzip.try_finish().map(|()| None).map_err(not_gzip)),
                (frame, None) => return Poll::Ready(Ok(frame)),
            }
        }
    }
}

fn not_gzip(error: std::io::Error) -> Error {
    Error::InternalError(Some(format!("the response is not the gzip that it announces: {error}")))
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = ready!(self.poll_next(context));
        Poll::Ready(frame.inspect_err(|_| self.requests.body_broke()).transpose())
    }
}
