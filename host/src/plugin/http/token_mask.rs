//! Hides the OAuth token in a response that quotes it, since a plugin makes such a response a failure's message.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use hyper::Response;
use hyper::body::{Body, Frame};
use hyper::header::HeaderValue;

pub struct MaskedBody<B> {
    /// This is `None` once it has ended.
    body: Option<B>,
    token: Bytes,
    /// These bytes are kept back, since the next frame may complete a token that begins among them.
    unsent: BytesMut,
}

/// The mask is as long as the token, so `Content-Length` stays true.
pub fn mask_response<B>(mut response: Response<B>, token: Bytes) -> Response<MaskedBody<B>> {
    for value in response.headers_mut().values_mut() {
        let mut bytes = value.as_bytes().to_vec();
        mask(&mut bytes, &token);
        *value = HeaderValue::try_from(bytes).unwrap_or(HeaderValue::from_static("*"));
    }
    response.map(|body| MaskedBody { body: Some(body), token, unsent: BytesMut::new() })
}

fn mask(bytes: &mut [u8], token: &[u8]) {
    for start in 0..(bytes.len() + 1).saturating_sub(token.len()) {
        if bytes[start..].starts_with(token) {
            bytes[start..start + token.len()].fill(b'*');
        }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for MaskedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { body, token, unsent } = &mut *self;
        while let Some(open) = body {
            let Some(frame) = ready!(Pin::new(open).poll_frame(context)).transpose()? else { break };
            unsent.extend_from_slice(&frame.into_data().unwrap_or_default());
            mask(unsent, token);
            if unsent.len() > token.len() {
                return Poll::Ready(Some(Ok(Frame::data(unsent.split_to(unsent.len() - token.len()).freeze()))));
            }
        }
        *body = None;
        Poll::Ready((!unsent.is_empty()).then(|| Ok(Frame::data(unsent.split().freeze()))))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    #[tokio::test]
    async fn a_token_is_hidden_wherever_the_frames_end() {
        for size in 1..20 {
            let frames = b"t0ken is no t0ken".chunks(size).map(|it| Ok::<_, Infallible>(Frame::data(Bytes::from(it))));
            let response = Response::builder().header("www-authenticate", "bad t0ken");
            let response = response.body(StreamBody::new(futures_util::stream::iter(frames))).unwrap();
            let masked = mask_response(response, "t0ken".into());
            assert_eq!(masked.headers()["www-authenticate"], "bad *****");
            assert_eq!(masked.into_body().collect().await.unwrap().to_bytes(), "***** is no *****");
        }
    }
}
